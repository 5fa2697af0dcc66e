apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: "@ADDRESS@"
nodeRegistration:
  name: control-plane
  criSocket: unix:///run/containerd/containerd.sock
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: lab
kubernetesVersion: "v@VERSION@"
controlPlaneEndpoint: "@ADDRESS@:6443"
certificatesDir: /etc/kubernetes/pki
apiServer:
  certSANs: [127.0.0.1, localhost]
dns:
  disabled: true
proxy:
  disabled: true
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
# Otherwise kubeadm picks the file that suits the host.
resolvConf: /etc/resolv.conf
# Disks are small, and a collected image could not be pulled again.
imageGCHighThresholdPercent: 100
evictionHard:
  memory.available: 50Mi
  nodefs.available: 50Mi
  imagefs.available: 50Mi
