# shellcheck shell=bash source-path=SCRIPTDIR
# The steps that the node and stock recipes share. They work on the folder `root`.
source "${BASH_SOURCE[0]%/*}/../common.sh"
source "${BASH_SOURCE[0]%/*}/fast-boot.sh"

in_guest() {
  env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive chroot root "$@"
}

# Copies guest/$1 over the root, whatever the owner and umask of the checkout.
overlay() {
  tar -c --owner=0 --group=0 --mode=u=rwX,go=rX -C "$lib/guest/$1" . | tar -x -C root
}

# make_root DEBIAN
make_root() {
  mkdir root
  tar -xf "$1/root.tar" --numeric-owner -C root
  overlay base
  echo '127.0.0.1 localhost' >root/etc/hosts
  in_guest systemctl enable systemd-networkd.service grow-root.service
  speed_up_boot
}

# make_initrd DEBIAN: only what it takes to mount a virtio or SCSI disk.
make_initrd() {
  install -Dt initrd/bin "$1/busybox"
  install "$lib/guest/initrd-init" initrd/init
  mkdir initrd/{dev,modules,proc,root}
  local module number=10
  in_guest modprobe --all --show-depends --set-version "$(ls root/usr/lib/modules)" \
    virtio_pci virtio_blk virtio_scsi sd_mod ext4 |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
    while read -r module; do
      cp "root$module" "initrd/modules/$((number++))-${module##*/}"
    done
  (cd initrd && find . | bin/busybox cpio -o -H newc) >initrd.img
}

# make_uefi_files DEBIAN ARCH: the same kernel and options as syslinux.cfg has.
make_uefi_files() {
  local loader=BOOTX64.EFI console=ttyS0
  [[ $2 == amd64 ]] || loader=BOOTAA64.EFI console=ttyAMA0
  install -D "$1/boot.efi" "uefi/EFI/BOOT/$loader"
  mkdir -p uefi/loader/entries
  sed -n "s/ttyS0/$console/; s|^ *LINUX |linux /|p; s|^ *INITRD |initrd /|p; s/^ *APPEND /options /p" \
    "$lib/guest/syslinux.cfg" >uefi/loader/entries/linux.conf
}

# make_disk DEBIAN FILE ARCH: a FAT boot partition and an ext4 root, filled without mounting either.
make_disk() {
  local boot_mib=1 root_mib=48 disk_mib=2048
  local boot_offset=$((boot_mib << 20))
  make_initrd "$1"
  make_uefi_files "$1" "$3"
  truncate -s ${disk_mib}M disk.raw
  sfdisk --quiet disk.raw <<END
start=${boot_mib}MiB, size=$((root_mib - boot_mib))MiB, type=e, bootable
start=${root_mib}MiB, type=83
END
  mkfs.vfat -F 16 -n BOOT --offset $((boot_offset / 512)) disk.raw $(((root_mib - boot_mib) << 10))
  mv root/boot/vmlinuz-* vmlinuz
  mcopy -s -i "disk.raw@@$boot_offset" vmlinuz initrd.img "$lib/guest/syslinux.cfg" uefi/* ::
  syslinux --install --offset $boot_offset disk.raw
  dd if=/usr/lib/syslinux/mbr/mbr.bin of=disk.raw bs=440 count=1 conv=notrunc status=none
  mke2fs -q -F -t ext4 -m 0 -L root -d root -E offset=$((root_mib << 20)),nodiscard \
    disk.raw $((disk_mib - root_mib))M
  qemu-img convert -f raw -O qcow2 disk.raw "$2"
}
