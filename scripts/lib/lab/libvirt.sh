# shellcheck shell=bash source-path=SCRIPTDIR
# A system libvirt of the lab's own, without systemd.
source "${BASH_SOURCE[0]%/*}/common.sh"

set_up_libvirt() {
  local dir=$NODEHERD_LAB_DIR images=/var/lib/libvirt/images image
  bind_over /etc/libvirt "$dir/libvirt/etc"
  bind_over /var/lib/libvirt "$dir/libvirt/lib"
  bind_over /var/cache/libvirt "$dir/libvirt/cache"
  bind_over /var/log/libvirt "$dir/logs/libvirt"
  cp "$lib"/config/{libvirtd,qemu}.conf /etc/libvirt

  mkdir $images
  for image in node stock; do
    [[ -e $dir/$image ]] || continue
    touch "$images/$image.qcow2"
    mount --bind --read-only "$dir/$image/$image.qcow2" "$images/$image.qcow2"
  done

  start_libvirtd
  virsh --quiet "net-define '$lib/config/network.xml'; net-autostart default; net-start default"
  virsh --quiet "pool-define-as default dir --target $images; pool-autostart default; pool-start default"
}

start_libvirtd() {
  start_daemon libvirtd libvirtd
  await_daemon libvirtd virsh uri
}

# bind_over PATH FOLDER
bind_over() {
  mkdir -p "$1" "$2"
  mount --bind "$2" "$1"
}
