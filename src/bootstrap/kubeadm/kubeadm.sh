# shellcheck shell=bash
# The join script's steps for kubeadm.
: "${dir?}" "${version?}" "${repository?}"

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
      --output /etc/apt/keyrings/kubernetes.asc "${repository%/}/Release.key"
    echo "deb [signed-by=/etc/apt/keyrings/kubernetes.asc] ${repository%/}/ /" >/etc/apt/sources.list.d/kubernetes.list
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
    give_environment containerd
    systemctl restart containerd
  fi
  # A kubelet without a configuration has been exiting since boot; those exits must not count later.
  systemctl stop kubelet
  systemctl start containerd
  systemctl enable --quiet --no-reload containerd kubelet
}

# One exit may be bad luck. kubeadm itself would wait four minutes and then not say why.
kubelet_keeps_exiting() {
  local state
  state=$(systemctl show kubelet --property=NRestarts,SubState)
  [[ $state == *SubState=failed* || ($state == *SubState=auto-restart* && $state != *NRestarts=0*) ]]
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
        show_journal kubelet "$kubelet_since"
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
  [[ -z $kubelet_since ]] || show_journal kubelet "$kubelet_since"
  fail "$status"
}

install_node() {
  must "nodeherd: preparing the system failed" prepare_kernel
  must "nodeherd: installing packages failed" install_packages
  must "nodeherd: starting containerd failed" start_containerd
}
