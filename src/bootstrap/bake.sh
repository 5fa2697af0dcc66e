# shellcheck shell=bash
# Makes an image of this machine: installs the node's programs, and removes what is this machine's own.
: "${dir?}" "${root?}"

wipe_identity() {
  # cloud-init would write its state again.
  while [[ $(systemctl is-active cloud-final) == activating ]]; do sleep 1; done
  if has apt-get; then apt-get clean; elif has dnf; then dnf clean all; fi
  rm -rf "$root"/var/lib/cloud/{data,instance,instances,sem} "$root"/var/log/{cloud-init*,journal/*} \
    "$root"/etc/ssh/ssh_host_* "$root"/{root,home/*}/.ssh/authorized_keys "$root"/var/lib/systemd/random-seed \
    "$root"/etc/{netplan,network/interfaces.d}/*cloud-init* "$root"/etc/NetworkManager/system-connections/cloud-init* \
    "$root"/etc/sysconfig/network-scripts/ifcfg-e* "$root"/etc/udev/rules.d/70-persistent-net.rules \
    "$root"/var/lib/{dhcp,NetworkManager}/* "$root"/etc/systemd/system/k3s-agent.service.env "$dir"
  [[ -L $root/var/lib/dbus/machine-id ]] || rm -f "$root/var/lib/dbus/machine-id"
  : >"$root/etc/machine-id"
  echo localhost >"$root/etc/hostname"
}

bake() {
  step Packages
  must "nodeherd: installing packages failed" bake_node
  must "nodeherd: wiping the machine's identity failed" wipe_identity
  say "nodeherd: baked"
  report
  rm -f "${log?}"
  systemctl poweroff
}
