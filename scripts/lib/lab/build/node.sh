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

# There is no registry to pull from. Unpacking needs mounts, so it is left to the first pod.
mount -t proc proc root/proc
echo 'version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri"]' >root/run/import.toml
chroot root /usr/bin/containerd --config /run/import.toml &
wait_until 60 test -S root/run/containerd/containerd.sock
in_guest ctr --namespace k8s.io images import --no-unpack - <"$sleep_image/sleep.tar"
kill $!
wait $!
umount root/proc
rm -r root/run/{containerd,import.toml}

make_disk "$debian" out/node.qcow2 amd64
