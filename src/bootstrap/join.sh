#!/bin/bash
# Joins this machine to the cluster. cloud-init runs it once, after the user's own commands.
#
# All that it has to say goes to one log, which is also copied to the console and sent to nodeherd.
# nodeherd reads two kinds of line: "nodeherd-step: NAME" and "nodeherd-failed: exit=CODE".
set -uo pipefail

# Set by the settings file.
report_url='' report_secret='' machine_id='' version='' repository='' detach=false mounts='' node_mac=''
dir=${NODEHERD_DIR:-/etc/nodeherd}
log=${NODEHERD_LOG:-/var/log/nodeherd-join.log}
console=${NODEHERD_CONSOLE:-/dev/console}
unanswered=0

# The log is world-readable, and tools echo tokens and proxy passwords.
say() {
  local line=$1
  [[ $line =~ [a-z0-9]{6}\.[a-z0-9]{16} ]] && line=${line//"${BASH_REMATCH[0]}"/[redacted]}
  [[ $line =~ ://[^/@\ ]+@ ]] && line=${line//"${BASH_REMATCH[0]}"/://[redacted]@}
  printf '%s\n' "$line" >>"$log"
  printf '%s\n' "$line" 2>/dev/null >"$console" || true
}

say_all() {
  local line
  while IFS= read -r line || [[ -n $line ]]; do say "$line"; done
}

# Sends the whole log, so a lost report costs nothing. A nodeherd out of reach delays the join only twice.
report() {
  [[ -n $report_url ]] && ((unanswered < 2)) || return 0
  tail -c 65536 "$log" | curl --silent --noproxy '*' --connect-timeout 2 --max-time 5 --output /dev/null \
    --header @<(printf 'Authorization: Bearer %s' "$report_secret") --data-binary @- "$report_url" ||
    unanswered=$((unanswered + 1))
}

step() {
  say "nodeherd-step: $1"
  report
}

fail() {
  say "nodeherd-failed: exit=$1"
  unanswered=0
  report
  exit 1
}

# Runs a command to its first error, with its output in the log.
must() {
  local cause=$1 status
  shift
  (
    set -e
    "$@"
  ) 2>&1 </dev/null | say_all
  status=${PIPESTATUS[0]}
  ((status == 0)) || { say "$cause"; fail "$status"; }
}

# An image that was not sealed gives all of its clones one machine id.
own_machine_id() {
  echo "$machine_id" >/etc/machine-id
  [[ -L /var/lib/dbus/machine-id ]] || rm -f /var/lib/dbus/machine-id
  systemctl restart systemd-journald
}

prepare_kernel() {
  mkdir -p /etc/modules-load.d /etc/sysctl.d
  printf 'overlay\nbr_netfilter\n' >/etc/modules-load.d/nodeherd.conf
  modprobe -a overlay br_netfilter || echo "the overlay and br_netfilter modules could not be loaded"
  printf '%s = 1\n' net.ipv4.ip_forward -net.bridge.bridge-nf-call-iptables -net.bridge.bridge-nf-call-ip6tables \
    >/etc/sysctl.d/99-nodeherd.conf
  sysctl -q -e -p /etc/sysctl.d/99-nodeherd.conf
}

# Waits out whatever else a first boot does with apt.
apt_get() {
  DEBIAN_FRONTEND=noninteractive apt-get -q -y -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3 \
    -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-confold "$@"
}

install_packages() {
  local wanted=() had_containerd=true
  command -v containerd >/dev/null || { had_containerd=false; wanted+=(containerd conntrack); }
  if ! command -v kubelet >/dev/null || [[ $(kubeadm version -o short 2>/dev/null). != "v$version"[.+-]* ]]; then
    local pattern=$version.'*'
    [[ $version != *.*.* ]] || pattern=$version-'*'
    wanted+=("kubelet=$pattern" "kubeadm=$pattern")
  fi
  ((${#wanted[@]})) || return 0

  echo "installing ${wanted[*]}"
  command -v apt-get >/dev/null || { echo "error: this image lacks them and has no apt-get"; return 127; }
  if [[ ${wanted[*]} == *kubeadm* ]]; then
    install -d -m 755 /etc/apt/keyrings
    curl --fail --silent --show-error --location --retry 3 --connect-timeout 10 \
      --output /etc/apt/keyrings/kubernetes.asc "${repository}Release.key"
    echo "deb [signed-by=/etc/apt/keyrings/kubernetes.asc] $repository /" >/etc/apt/sources.list.d/kubernetes.list
  fi
  apt_get update
  apt_get install --no-install-recommends --allow-downgrades --allow-change-held-packages "${wanted[@]}"
  apt-mark hold kubelet kubeadm || true
  $had_containerd || configure_containerd
}

# kubeadm's kubelet uses systemd's cgroups, and CNI DaemonSets install to /opt/cni/bin. Debian's defaults do neither.
configure_containerd() {
  mkdir -p /etc/containerd
  containerd config default |
    sed -e 's/SystemdCgroup = false/SystemdCgroup = true/' -e 's#/usr/lib/cni#/opt/cni/bin#' >/etc/containerd/config.toml
  systemctl restart containerd
}

start_containerd() {
  if [[ -s $dir/environment ]]; then
    mkdir -p /etc/systemd/system/containerd.service.d
    printf '[Service]\nEnvironmentFile=%s\n' "$dir/environment" >/etc/systemd/system/containerd.service.d/nodeherd.conf
    systemctl daemon-reload
    systemctl restart containerd
  fi
  # A kubelet without a configuration has been exiting since boot; those exits must not count later.
  systemctl stop kubelet
  systemctl start containerd
  systemctl enable --quiet --no-reload containerd kubelet
}

# A pod that started before its folder was mounted would write to the VM's own disk.
await_mounts() {
  local path
  while IFS= read -r path; do
    until [[ -z $path ]] || mountpoint -q "$path"; do
      ((SECONDS < 900)) || { echo "error: nothing is mounted at $path"; return 1; }
      sleep 1
    done
  done <<<"$mounts"
}

# The default route is behind NAT, where no other host can reach it.
choose_node_address() {
  [[ -n $node_mac ]] || return 0
  local card address='' deadline=$((SECONDS + 120))
  until [[ -n $address ]]; do
    ((SECONDS < deadline)) || { echo "error: the card $node_mac has no address"; return 1; }
    card=$(ip -brief link | awk -v mac="$node_mac" '$3 == mac { print $1; exit }')
    address=$(ip -4 -brief address | awk -v card="$card" '$1 == card { sub("/.*", "", $3); print $3 }')
    [[ -n $address ]] || sleep 1
  done
  echo "the node's address is $address"
  sed -i "s/@NODE_IP@/$address/" "$dir/join.yaml"
}

# One exit may be bad luck. kubeadm itself would wait four minutes and then not say why.
kubelet_keeps_exiting() {
  local state
  state=$(systemctl show kubelet --property=NRestarts,SubState)
  [[ $state == *SubState=failed* || ($state == *SubState=auto-restart* && $state != *NRestarts=0*) ]]
}

show_kubelet_journal() {
  say "nodeherd: the kubelet's journal:"
  journalctl --merge --unit kubelet --output cat --no-pager --since "@$1" --lines 400 2>&1 |
    # A kubelet given a bad flag buries the error under its usage text.
    grep -v -E '^(\s|$|Usage:|Flags:)' | tail -n 25 | cut -c 1-600 | say_all
}

join() {
  local line part='' kubelet_since='' output kubeadm status
  exec {output}< <(exec kubeadm join --config "$dir/join.yaml" 2>&1 </dev/null)
  kubeadm=$!
  while true; do
    IFS= read -r -t 2 -u "$output" line
    status=$?
    if ((status > 128)); then
      part+=$line
      if [[ -n $kubelet_since ]] && kubelet_keeps_exiting; then
        kill "$kubeadm"
        show_kubelet_journal "$kubelet_since"
        say "nodeherd: the kubelet keeps exiting"
        fail "$(systemctl show kubelet --property=ExecMainStatus --value)"
      fi
      continue
    fi
    line=$part$line part=''
    ((status == 0)) || [[ -n $line ]] || break
    say "$line"
    case $line in
      '[kubelet-start] Writing kubelet configuration'*) step KubeletStart ;;
      '[kubelet-start] Starting the kubelet'*) printf -v kubelet_since '%(%s)T' -1 ;;
      *'to perform the TLS Bootstrap'*) step TlsBootstrap ;;
    esac
  done
  wait "$kubeadm"
  status=$?
  ((status == 0)) && return
  [[ -z $kubelet_since ]] || show_kubelet_journal "$kubelet_since"
  fail "$status"
}

main() {
  umask 022
  # shellcheck source=/dev/null
  source "$dir/settings"
  if $detach && [[ -z ${NODEHERD_DETACHED-} ]]; then
    exec systemd-run --no-block --unit nodeherd-join --setenv NODEHERD_DETACHED=1 --setenv HOME=/root /bin/bash "$0"
  fi
  set -a
  # shellcheck source=/dev/null
  source "$dir/environment"
  set +a

  step Packages
  must "nodeherd: preparing the system failed" own_machine_id
  must "nodeherd: preparing the system failed" prepare_kernel
  must "nodeherd: installing packages failed" install_packages
  must "nodeherd: starting containerd failed" start_containerd
  must "nodeherd: waiting for the mounts failed" await_mounts
  must "nodeherd: waiting for the bridged network failed" choose_node_address
  [[ ! -e $dir/pre-join ]] || must "nodeherd: the pre_join script failed" "$dir/pre-join"
  touch "$dir/before-join"
  step Preflight
  join
  rm -f "$dir/join.yaml"
  # kubeadm flushes nothing, so a power cut now would leave the kubelet an empty configuration.
  sync
  [[ ! -e $dir/warm ]] || systemd-run --quiet --no-block --unit nodeherd-warm "$dir/warm"
  say "nodeherd: joined"
  report
}

[[ ${BASH_SOURCE[0]} != "$0" ]] || main
