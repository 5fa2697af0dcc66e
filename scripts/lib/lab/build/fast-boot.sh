# shellcheck shell=bash
# Takes out of `root` what a lab guest can boot without. Under emulation every process counts.

speed_up_boot() {
  in_guest systemctl mask \
    {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all,fstrim,systemd-tmpfiles-clean}.timer \
    {e2scrub_reap,getty-static,getty@tty1,ldconfig,modprobe@}.service \
    systemd-{binfmt,firstboot,journal-catalog-update,journal-flush,network-generator,pstore}.service \
    systemd-{random-seed,remount-fs,sysusers,update-utmp,update-utmp-runlevel}.service \
    {dev-hugepages,sys-fs-fuse-connections,sys-kernel-config,sys-kernel-debug,sys-kernel-tracing}.mount

  # Generators run at boot and again at every daemon-reload.
  local file
  mkdir -p root/etc/systemd/system-generators
  for file in root/usr/lib/systemd/system-generators/*; do
    [[ $file == */netplan ]] || ln -s /dev/null "root/etc/systemd/system-generators/${file##*/}"
  done
  in_guest systemctl add-wants multi-user.target cloud-init.target # The work of its generator.

  for file in root/usr/lib/udev/rules.d/*; do
    case ${file##*/} in
      *-udev-default.* | *-persistent-storage.* | *-power-switch.* | *-net-* | *-drivers.* | *-systemd.*) ;;
      *) ln -s /dev/null "root/etc/udev/rules.d/${file##*/}" ;;
    esac
  done

  in_guest systemctl enable cloud-init-server.service
  for file in root/usr/lib/systemd/system/cloud-{init-local,init,config,final}.service; do
    sed 's|^ExecStart=/usr/bin/cloud-init|ExecStart=/usr/local/lib/cloud-init-stage|' "$file" \
      >"root/etc/systemd/system/${file##*/}"
  done
}
