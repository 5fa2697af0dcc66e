# shellcheck shell=bash source-path=SCRIPTDIR
# The quickstart on Multipass. It keeps to what the bash of macOS has.
source "${BASH_SOURCE[0]%/*}/service.sh"

state=${XDG_STATE_HOME:-$HOME/.local/state}/nodeherd-quickstart

instances() { multipass list --no-ipv4 --format json | jq -r '.list[].name'; }

# Only the control plane that this script named, and VMs with this installation's mark.
our_instances() {
  local control_plane installation
  control_plane=$(cat "$state/control-plane" 2>/dev/null) || return 0
  installation=$(cat "$state/installation" 2>/dev/null) || installation=NONE
  instances | awk -v pattern="^($control_plane|.+-$installation-[a-z0-9]+)\$" '$0 ~ pattern'
}

remove_all() {
  local name names
  names=$(our_instances) || die "Multipass gave no listing, so nothing was removed"
  for name in $names; do
    echo "Deleting $name"
    multipass delete --purge "$name"
  done
  rm -rf "$state"
  echo "Nothing of the quickstart is left."
}

write_file_entry() { echo "- {path: /opt/nodeherd/${1##*/}, encoding: b64, content: $(base64 <"$1" | tr -d '\n')}"; }

ensure_control_plane() {
  [[ -s $state/control-plane ]] || echo "nodeherd-control-plane-$RANDOM" >"$state/control-plane"
  control_plane=$(<"$state/control-plane")
  if [[ $(instances) == *"$control_plane"* ]]; then
    multipass start "$control_plane"
  else
    echo "Making the control plane $control_plane. This downloads Ubuntu and Kubernetes, and takes some minutes."
    multipass launch 24.04 --name "$control_plane" --cpus 2 --memory 2G --disk 10G --timeout 1800 --cloud-init - <<END
write_files:
$(write_file_entry src/bootstrap/join.sh)
$(write_file_entry scripts/lib/quickstart/control-plane.sh)
runcmd: [[bash, /opt/nodeherd/control-plane.sh]]
END
  fi
  # A launch succeeds even when its commands fail, so the result is what counts.
  multipass transfer "$control_plane:/home/ubuntu/.kube/config" - | cat >"$state/kubeconfig" && return
  multipass transfer "$control_plane:/var/log/nodeherd-control-plane.log" - | tail -n 30 >&2 || true
  die "the control plane did not come up; to start afresh: scripts/quickstart --multipass --remove"
}

# write_config PORT
write_config() {
  cat >"$state/nodeherd.toml" <<END
listen = "127.0.0.1:$1"
data_dir = "data"

[cluster]
kubeconfig = "kubeconfig"

[machine_types.small]
cpus = 1
memory = "2Gi"
disk = "10Gi"

[zones.local]
provider = "multipass"
image = "24.04"
END
}

stop_service() {
  kill "$service_pid" 2>/dev/null || true
  wait "$service_pid" || true
}

# multipass_quickstart PROGRAM PORT VMS CHECK
multipass_quickstart() {
  umask 077
  mkdir -p "$state"
  ensure_control_plane
  write_config "$2"
  start_service "$1" "$state"
  trap 'stop_service; echo "The VMs keep running. To remove it all: scripts/quickstart --multipass --remove"' EXIT
  api GET /cluster | jq -r .installation >"$state/installation"
  api PUT /node-groups/workers '{"machineType": "small", "zones": ["local"], "maxSize": 5}' >/dev/null
  api PUT /node-groups/workers/size "{\"size\": $3}" >/dev/null
  echo "Dashboard (this link signs you in once): $(sign_in_link)"
  await_ready workers "$3"

  if $4; then
    api PUT /node-groups/workers/size '{"size": 0}' >/dev/null
    await_no_vms workers
    [[ $(our_instances) == "$control_plane" ]] || die "left behind: $(our_instances)"
    trap - EXIT
    stop_service
    remove_all
    return
  fi
  cat <<END

In another terminal:
  multipass exec $control_plane -- kubectl get nodes
  export KUBECONFIG='$state/kubeconfig'
  export NODEHERD_URL=$url NODEHERD_TOKEN=\$(cat '$state/data/admin-token')

The configuration is $state/nodeherd.toml. Ctrl-C stops nodeherd, and this script starts it again.
END
  wait "$service_pid"
}
