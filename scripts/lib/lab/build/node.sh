# shellcheck shell=bash source-path=SCRIPTDIR
# Recipe: node.qcow2, which is ready for `kubeadm join`.
set -euo pipefail
source "${BASH_SOURCE[0]%/*}/image.sh"
debian=$1 debs=$2 sleep_image=$3

make_root "$debian"

mkdir root/tmp/debs
cp "$debian"/{runtime,agent}/*.deb "$debs"/*.deb root/tmp/debs
rm root/tmp/debs/containernetworking-plugins_* # kubernetes-cni has the same plugins.
in_guest sh -c 'dpkg --force-unsafe-io --install /tmp/debs/*.deb'
rm -r root/tmp/debs

overlay node
install -Dm644 "$lib/guest/cni.conflist" root/etc/cni/net.d/10-lab.conflist
install -Dm644 -t root/usr/share/lab "$sleep_image/sleep.tar"

make_disk "$debian" out/node.qcow2
