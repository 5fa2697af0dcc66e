# shellcheck shell=bash
# The join script's steps for kubeadm.
: "${dir?}" "${root?}"

prepare_kernel() {
  mkdir -p "$root/etc/modules-load.d" "$root/etc/sysctl.d"
  printf 'overlay\nbr_netfilter\n' >"$root/etc/modules-load.d/nodeherd.conf"
  modprobe -a overlay br_netfilter || echo "the overlay and br_netfilter modules could not be loaded"
  printf '%s = 1\n' net.ipv4.ip_forward -net.bridge.bridge-nf-call-iptables -net.bridge.bridge-nf-call-ip6tables \
    >"$root/etc/sysctl.d/99-nodeherd.conf"
  sysctl -q -e -p "$root/etc/sysctl.d/99-nodeherd.conf"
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
  # Bash 5.2 now and then loses the exit status of a process substitution, but never that of a job.
  must "nodeherd: preparing the system failed" mkfifo -m 600 "$dir/output"
  kubeadm join --config "$dir/join.yaml" &>"$dir/output" </dev/null &
  kubeadm=$!
  exec {output}<"$dir/output"
  rm "$dir/output"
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

bake_node() { install_packages; }

install_node() {
  must "nodeherd: preparing the system failed" prepare_kernel
  must "nodeherd: installing packages failed" install_packages
  must "nodeherd: starting containerd failed" start_containerd
}
