# shellcheck shell=bash source-path=SCRIPTDIR
# Installs the host's packages.
source "${BASH_SOURCE[0]%/*}/common.sh"
source "${BASH_SOURCE[0]%/*}/../apt.sh"

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# install_packages VMS STOCK ARM64: each is true or false.
install_packages() {
  command -v apt-get >/dev/null || die "the lab needs Debian or Ubuntu"
  [[ $(dpkg --print-architecture) == amd64 ]] || die "the lab needs an x86-64 machine"

  local wanted=(ca-certificates curl etcd-server iproute2 jq procps socat) missing=() package
  if $1; then
    wanted+=(
      qemu-system-x86 qemu-utils ovmf libvirt-daemon-system libvirt-clients dnsmasq-base
      mmdebstrap debian-archive-keyring gpg e2fsprogs dosfstools fdisk mtools syslinux syslinux-common
    )
  fi
  if $2; then wanted+=(apt-utils gpg-agent); fi
  if $3; then wanted+=(qemu-system-arm qemu-efi-aarch64 qemu-user-static arch-test); fi
  for package in "${wanted[@]}"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  # Bookworm's QEMU cannot be installed beside the qemu-utils from backports.
  if [[ " ${missing[*]} " == *" qemu-system-x86 "* &&
    $(dpkg-query -W -f '${Version}' qemu-utils 2>/dev/null) == *~bpo12* ]]; then
    missing+=(--allow-downgrades qemu-utils/bookworm)
  fi

  apt_install "${missing[@]}"
}
