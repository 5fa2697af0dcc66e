# shellcheck shell=bash
# The join script's steps for k3s and RKE2.
: "${dir?}" "${root?}" "${method?}" "${version?}" "${release?}" "${repository?}"

unit=$method-agent
PATH=$PATH:/usr/local/bin:/opt/bin:/opt/rke2/bin

# The agent tries for ever, whatever is wrong. These never mend.
refusals='Node password rejected|token CA hash does not match|401 Unauthorized|not authorized'
patience=${NODEHERD_PATIENCE:-60}

install_agent() {
  local prefix=INSTALL_${method^^} choice
  [[ $("$method" --version 2>/dev/null) == *" v$version"[.+-]* ]] && systemctl cat "$unit" &>/dev/null && return
  choice=${release:+${prefix}_VERSION=$release}
  echo "installing $method ${release:-v$version}"
  download "$repository" "$dir/installer"
  env "${choice:-${prefix}_CHANNEL=v$version}" INSTALL_K3S_SKIP_START=true INSTALL_RKE2_TYPE=agent sh "$dir/installer" agent
}

# RKE2's network plugins need it for host ports, which its ingress controller uses. k3s brings its own.
install_iptables() {
  if [[ $method != rke2 ]] || has iptables; then return 0; fi
  echo "installing iptables"
  need_package_manager
  if has apt-get; then
    apt_update
    apt_get install --no-install-recommends iptables
  else
    dnf --assumeyes install iptables
  fi
}

install_packages() {
  install_iptables
  install_agent
}

install_node() { must "nodeherd: installing packages failed" install_packages; }

# The agent must not start before it has a configuration.
bake_node() {
  install_packages
  systemctl disable --quiet "$unit"
}

start_agent() {
  install -D -m 600 "$dir/join.yaml" "$root/etc/rancher/$method/config.yaml.d/90-nodeherd.yaml"
  [[ ! -s $dir/environment ]] || give_environment "$unit"
  systemctl enable --quiet "$unit"
  systemctl restart --no-block "$unit"
}

give_up() {
  systemctl stop "$unit"
  show_journal "$unit" "$1"
  say "nodeherd: $2"
  fail 1
}

join() {
  local since journal state began=$SECONDS has_kubelet=false
  printf -v since '%(%s)T' -1
  must "nodeherd: starting the agent failed" start_agent
  until [[ ${state-} == *SubState=running* ]]; do
    sleep 1
    state=$(systemctl show "$unit" --property=NRestarts,SubState)
    journal=$(journalctl --unit "$unit" --output cat --no-pager --since "@$since" 2>&1)
    if ! $has_kubelet && [[ $journal == *'Running kubelet'* ]]; then
      has_kubelet=true
      step KubeletStart
    fi
    [[ $state != *SubState=failed* && ! $state =~ NRestarts=([2-9]|1[0-9]) ]] || give_up "$since" "the agent keeps exiting"
    $has_kubelet && continue
    [[ ! $journal =~ $refusals ]] || give_up "$since" "the agent was refused"
    ((SECONDS - began < patience)) || [[ $(tail -n 1 <<<"$journal") != *'failed to get CA certs'* ]] ||
      give_up "$since" "the agent cannot reach the server"
  done
}
