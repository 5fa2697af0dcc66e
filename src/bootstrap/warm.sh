#!/bin/bash
# Runs on a VM of a warm pool from its join until it goes to work. It takes its cues from its own Node:
#
#   the pool's taint reads "parking"   stop the kubelet and all pods, and say so in an annotation
#   the Node is gone                   the machine is about to be saved
#   the Node is back                   it has been restored: set the clock, let the kubelet go, renew the address
#
# The hardware clock runs on while the machine is saved, so its jump tells of a restore sooner than the Node can.
set -uo pipefail

node_url='' held='' kubeconfig=/etc/kubernetes/kubelet.conf
dir=${NODEHERD_DIR:-/etc/nodeherd}
hardware_clock=/sys/class/rtc/rtc0/since_epoch
# shellcheck source=/dev/null
source "$dir/settings"

unit=kubelet authority=/etc/kubernetes/pki/ca.crt certificate=/var/lib/kubelet/pki/kubelet-client-current.pem key=$certificate
for distribution in k3s rke2; do
  agent=/var/lib/rancher/$distribution/agent
  [[ ! -e $agent/client-kubelet.crt ]] ||
    unit=$distribution-agent authority=$agent/server-ca.crt certificate=$agent/client-kubelet.crt key=$agent/client-kubelet.key
done

# A pause that starts no process.
exec {never}<> <(:)
pause() { read -r -t "$1" -u "$never"; }

ask() {
  curl --silent --fail --noproxy '*' --max-time 5 --cacert "$authority" --cert "$certificate" --key "$key" "$@" "$node_url?pretty=false"
}

end_pods() {
  local container
  if [[ $unit != kubelet ]]; then
    PATH=$PATH:/opt/bin:/opt/rke2/bin "${unit%-agent}-killall.sh"
    return
  fi
  for container in $(ctr --namespace k8s.io containers list --quiet); do
    ctr --namespace k8s.io tasks delete --force "$container"
    ctr --namespace k8s.io containers delete "$container"
    restart_runtime=true
  done
}

# The next Node may get another pod CIDR. The network's DaemonSet sets all of this up again.
forget_pod_network() {
  local path
  for path in /run/netns/cni-*; do [[ ! -e $path ]] || ip netns delete "${path##*/}"; done
  for path in /sys/class/net/{cni0,kube-bridge,flannel*,cilium_*,lxc*,cali*,vxlan*.calico}; do
    [[ ! -e $path ]] || ip link delete "${path##*/}"
  done
  rm -rf /var/lib/cni/{networks,results,flannel} /run/cni-ipam-state /run/flannel/* /run/cilium/state
  find /etc/cni/net.d -type f -newer "$dir/before-join" -delete
}

kubelet_process() { echo "/proc/$(systemctl show --value --property MainPID kubelet)"; }

kubelet_reads_kubeconfig() {
  [[ $unit == kubelet ]] && grep -qzx -- "--kubeconfig=$kubeconfig" "$(kubelet_process)/cmdline"
}

kubelet_has_open() {
  local file
  for file in "$(kubelet_process)"/fd/*; do [[ ! $file -ef $1 ]] || return 0; done
  return 1
}

# A third of a kubelet's start passes before it reads its kubeconfig, and needs neither the time nor the network.
# So it is started now, and finds a pipe in that file's place. A mount leaves nothing behind for a reboot.
hold_kubelet() {
  local pipe=/run/nodeherd-hold give_up=$((SECONDS + 60))
  held_config=$(<"$kubeconfig")
  rm -f "$pipe"
  mkfifo --mode 600 "$pipe" && mount --bind "$pipe" "$kubeconfig" || return
  exec {held}<>"$pipe"
  systemctl start kubelet
  until kubelet_has_open "$pipe" || ((SECONDS >= give_up)); do pause 0.5; done
  kubelet_has_open "$pipe" || { systemctl stop kubelet; release_kubelet; }
  umount --lazy "$kubeconfig"
}

release_kubelet() {
  [[ -n $held ]] || return
  printf '%s\n' "$held_config" >&"$held"
  exec {held}>&-
  held=''
}

quiesce() {
  local ends restart_runtime=false can_hold=false
  ! kubelet_reads_kubeconfig || can_hold=true
  systemctl stop "$unit"
  end_pods
  forget_pod_network
  ! $restart_runtime || systemctl restart containerd
  ! $can_hold || hold_kubelet
  sync
  ends=$(openssl x509 -noout -enddate -in "$certificate") && ends=$(date --date "${ends#*=}" +%s)
  until ask --output /dev/null --request PATCH --header 'Content-Type: application/merge-patch+json' \
    --data "{\"metadata\": {\"annotations\": {\"nodeherd.io/parked\": \"$ends\"}}}"; do pause 2; done
}

# Leaves the true time in `now`. A mere stall lets the uptime run on with the hardware clock.
await_restore() {
  local uptime lead='' before reply asked=$SECONDS period=1
  while true; do
    if [[ -e $hardware_clock ]]; then
      read -r now <"$hardware_clock"
      IFS=. read -r uptime _ </proc/uptime
      before=$lead lead=$((now - uptime)) period=10
      [[ -z $before ]] || ((lead - before < 3)) || return 0
    fi
    if ((SECONDS - asked >= period)); then
      if reply=$(ask --include) && [[ $reply != *'"nodeherd.io/parked"'* && $reply =~ [Dd]ate:\ ([^$'\r']+) ]]; then
        now=$(date --date "${BASH_REMATCH[1]}" +%s)
        return 0
      fi
      asked=$SECONDS
    fi
    pause 0.05
  done
}

addresses() { ip -4 -oneline route list default | cut -d ' ' -f 5 | xargs -r -n 1 ip -4 -brief address show dev; }

# The lease may have ended meanwhile, and gone to another machine.
renew_address() {
  local card
  for card in /sys/class/net/*/device; do
    card=${card%/device} card=${card##*/}
    networkctl renew "$card" || nmcli device connect "$card" || dhclient "$card"
  done
}

wake() {
  date --set "@$now"
  release_kubelet || systemctl start --no-block "$unit"
  renew_address
  pause 10
  [[ $(addresses) == "$1" ]] || systemctl restart "$unit"
}

while true; do
  if ! node=$(ask); then
    pause 2
  elif [[ $node == *'"key":"nodeherd.io/warm-pool","value":"parking"'* ]]; then
    parked_with=$(addresses)
    quiesce
    await_restore
    wake "$parked_with"
  elif [[ $node == *'"key":"nodeherd.io/warm-pool"'* ]]; then
    pause 2
  else
    exit 0
  fi
done
