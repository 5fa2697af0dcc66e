# shellcheck shell=bash source-path=SCRIPTDIR
# Recipe: stand-ins for the kubelet, kubeadm and kubernetes-cni packages of pkgs.k8s.io.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/../common.sh"
debian=$1 programs=$2

# pack NAME VERSION DEPENDS: makes a package of the folder NAME.
pack() {
  mkdir -p "$1/DEBIAN"
  cat >"$1/DEBIAN/control" <<END
Package: $1
Version: $2-1.1
Architecture: amd64
Depends: $3
Maintainer: nodeherd lab <lab@lab.local>
Description: $1 for the nodeherd lab
END
  dpkg-deb -Znone --root-owner-group --build "$1" out
}

install -Dt kubelet/usr/bin "$programs/kubelet"
install -Dm644 -t kubelet/lib/systemd/system "$lib/guest/debs/kubelet.service"
install -D "$lib/guest/debs/kubelet.postinst" kubelet/DEBIAN/postinst
mkdir -p kubelet/etc/{default,kubernetes/manifests} kubelet/var/lib/kubelet
echo KUBELET_EXTRA_ARGS= >kubelet/etc/default/kubelet
# As in the official package: dpkg asks what to do if this file is written before the install.
echo /etc/default/kubelet >kubelet/DEBIAN/conffiles
pack kubelet "$kubernetes_version" "iptables, kubernetes-cni, iproute2, mount, util-linux, libc6"

install -Dt kubeadm/usr/bin "$programs/kubeadm"
install -Dm644 -t kubeadm/lib/systemd/system/kubelet.service.d "$lib/guest/debs/10-kubeadm.conf"
pack kubeadm "$kubernetes_version" libc6

plugins=("$debian"/runtime/containernetworking-plugins_*.deb)
dpkg-deb --extract "${plugins[0]}" plugins
install -Dt kubernetes-cni/opt/cni/bin plugins/usr/lib/cni/*
pack kubernetes-cni "$(dpkg-deb --field "${plugins[0]}" Version | grep -oE '^[0-9.]+')" libc6
