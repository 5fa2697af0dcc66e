# shellcheck shell=bash source-path=SCRIPTDIR
# A kubeadm-style control plane, as plain processes.
source "${BASH_SOURCE[0]%/*}/common.sh"

set_up_control_plane() {
  local dir=$NODEHERD_LAB_DIR
  local etc=$dir/kubernetes
  mkdir "$etc"
  # Nodes must get the default certificate folder, so only the local copy of the config names ours.
  sed "s/@ADDRESS@/$bridge_address/; s/@VERSION@/$kubernetes_version/" "$lib/config/kubeadm.yaml" >"$etc/cluster.yaml"
  sed "s|^certificatesDir:.*|certificatesDir: $etc/pki|" "$etc/cluster.yaml" >"$etc/local.yaml"

  start_daemon etcd etcd --data-dir /run/etcd \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380

  kubeadm_phase certs all --config "$etc/local.yaml"
  local part
  for part in super-admin controller-manager scheduler; do
    kubeadm_phase kubeconfig "$part" --config "$etc/local.yaml" --kubeconfig-dir "$etc"
  done
  cp "$etc/super-admin.conf" "$KUBECONFIG"

  start_apiserver
  # Without leader election these two outlive a stop of the API server.
  start_daemon controller-manager kube-controller-manager \
    --kubeconfig "$etc/controller-manager.conf" --leader-elect=false --secure-port 0 \
    --controllers '*,bootstrapsigner,tokencleaner' --use-service-account-credentials \
    --cluster-signing-cert-file "$etc/pki/ca.crt" --cluster-signing-key-file "$etc/pki/ca.key" \
    --root-ca-file "$etc/pki/ca.crt" --service-account-private-key-file "$etc/pki/sa.key" \
    --flex-volume-plugin-dir "$etc/flex-volumes"
  start_daemon scheduler kube-scheduler --kubeconfig "$etc/scheduler.conf" --leader-elect=false --secure-port 0

  local cluster=(--config "$etc/cluster.yaml" --kubeconfig "$KUBECONFIG")
  kubeadm_phase upload-config kubeadm "${cluster[@]}"
  kubeadm_phase bootstrap-token "${cluster[@]}"
  kubeadm_phase upload-config kubelet "${cluster[@]}"
  # kubeadm always makes a token. Tests should see only their own.
  kubectl -n kube-system delete secrets --field-selector type=bootstrap.kubernetes.io/token
  # For `kubectl logs` and `kubectl exec`.
  kubectl create clusterrolebinding lab:kubelet-api-admin \
    --clusterrole system:kubelet-api-admin --user kube-apiserver-kubelet-client
  await_daemon controller-manager kubectl get serviceaccount/default configmap/kube-root-ca.crt
}

start_apiserver() {
  local pki=$NODEHERD_LAB_DIR/kubernetes/pki
  start_daemon apiserver kube-apiserver \
    --advertise-address "$bridge_address" --etcd-servers http://127.0.0.1:2379 \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --enable-bootstrap-token-auth --allow-privileged --service-cluster-ip-range 10.96.0.0/12 \
    --client-ca-file "$pki/ca.crt" --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" \
    --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --service-account-key-file "$pki/sa.pub" --service-account-signing-key-file "$pki/sa.key" \
    --kubelet-client-certificate "$pki/apiserver-kubelet-client.crt" \
    --kubelet-client-key "$pki/apiserver-kubelet-client.key" --kubelet-preferred-address-types InternalIP
  await_daemon apiserver kubectl --request-timeout 5s get --raw /readyz
}

kubeadm_phase() {
  kubeadm init phase "$@" &>>"$NODEHERD_LAB_DIR/logs/kubeadm.log" && return
  show_log kubeadm "init phase $1 $2 failed"
  exit 1
}
