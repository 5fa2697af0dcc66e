# Values for the cluster-autoscaler Helm chart. docs/cluster-autoscaler.md makes the Secret that they name.
cloudProvider: externalgrpc
# The chart deploys nothing without this. The provider does not use it.
autoDiscovery:
  clusterName: nodeherd
extraArgs:
  cloud-config: /etc/nodeherd/cloud-config.yaml
  expander: least-waste
extraVolumes:
  - name: nodeherd
    secret: {secretName: nodeherd-grpc}
extraVolumeMounts:
  - {name: nodeherd, mountPath: /etc/nodeherd, readOnly: true}
# It must not run on a node that it may remove. The label's value differs between kubeadm and k3s.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
tolerations:
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
