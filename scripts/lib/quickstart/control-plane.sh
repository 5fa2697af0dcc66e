#!/bin/bash
# Runs in the quickstart's first Multipass VM, and makes it a control plane with Flannel.
# The join script knows how to prepare a machine for kubeadm.
# shellcheck disable=SC2034
set -e
exec >/var/log/nodeherd-control-plane.log 2>&1
# shellcheck source=/dev/null
source /opt/nodeherd/join.sh
version=1.34
repository=https://pkgs.k8s.io/core:/stable:/v$version/deb/

prepare_kernel
install_packages
apt_get install "kubectl=$version.*"
start_containerd
kubeadm init --pod-network-cidr 10.244.0.0/16 --skip-token-print
kubectl --kubeconfig /etc/kubernetes/admin.conf apply \
  -f https://github.com/flannel-io/flannel/releases/latest/download/kube-flannel.yml
install -d -o ubuntu -g ubuntu /home/ubuntu/.kube
install -o ubuntu -g ubuntu -m 600 /etc/kubernetes/admin.conf /home/ubuntu/.kube/config
