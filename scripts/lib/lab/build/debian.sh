# shellcheck shell=bash source-path=SCRIPTDIR
# Recipe: all that guests take from Debian 12, whichever distribution the host runs.
#   root.tar  the root file system that both images start from
#   runtime/  the container runtime's packages and the dependencies that root.tar lacks
#   agent/    the same for the QEMU guest agent
#   busybox   a static build
#   boot.efi  a boot loader for UEFI
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/foreign.sh"
arch=$1
run_programs_of "$arch"

# download FOLDER PACKAGE...: also takes the dependencies that the guest lacks.
download() {
  mkdir -p "$1/partial"
  guest_apt install --download-only -o "Dir::Cache::Archives=$PWD/$1" "${@:2}"
  rm -r "$1/partial" "$1/lock"
}

# Runs on the host, which knows its own proxy and certificates, but with the guest's state.
guest_apt() { APT_CONFIG=$PWD/guest-apt.conf apt-get --yes "$@"; }

unpack() { dpkg-deb --fsys-tarfile "$1" | tar -x --keep-directory-symlink -C "$2"; }

keyring=/usr/share/keyrings/debian-archive-keyring.gpg
{
  apt-config dump | grep -iE '^Acquire::(Check-|https?::Proxy)' || true
  echo 'Acquire::Retries "3"; APT::Install-Recommends "false"; APT::Sandbox::User "root";'
} >host-apt.conf

mmdebstrap --mode=root --architectures="$arch" --variant=minbase --aptopt="$PWD/host-apt.conf" --skip=cleanup/apt/lists \
  --include=systemd-sysv,udev,dbus,kmod,procps,iproute2,e2fsprogs,fdisk \
  --include=cloud-init,netplan.io,ca-certificates,curl \
  bookworm root "deb [signed-by=$keyring] ${NODEHERD_LAB_MIRROR:-http://deb.debian.org/debian} bookworm main"
echo "Dir \"$PWD/root\"; Dir::State::Status \"$PWD/root/var/lib/dpkg/status\";
APT::Architecture \"$arch\"; APT::Architectures \"$arch\";" >guest-apt.conf

download runtime containerd runc containernetworking-plugins conntrack iptables
download agent qemu-guest-agent
# Without compression, an emulated dpkg installs these several times faster.
for deb in runtime/*.deb agent/*.deb; do
  mkdir -p "out/${deb%/*}"
  dpkg-deb --raw-extract "$deb" unpacked
  dpkg-deb -Znone --build unpacked "out/${deb//%3a/-}"
  rm -r unpacked
done

# The kernel is unpacked, not installed, as the images bring an initrd of their own.
download boot "linux-image-cloud-$arch" busybox-static systemd-boot-efi
unpack boot/linux-image-[0-9]*.deb root
chroot root depmod "$(ls root/usr/lib/modules)"
mkdir tools
unpack boot/busybox-static_*.deb tools
unpack boot/systemd-boot-efi_*.deb tools
install -t out tools/bin/busybox
install -m644 tools/usr/lib/systemd/boot/efi/systemd-boot*.efi out/boot.efi

# Nothing of the host may stay.
rm -rf root/etc/apt/apt.conf.d/99mmdebstrap root/var/lib/apt/lists/* root/var/cache/apt/*.bin
rm -rf root/usr/share/{doc,info,locale,man}/*
truncate -s 0 root/etc/{apt/sources.list,resolv.conf,machine-id}
rm -f root/var/lib/dbus/machine-id
echo localhost >root/etc/hostname
tar -cf out/root.tar --numeric-owner -C root .
