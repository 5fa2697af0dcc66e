# Made from deploy/chart by scripts/render-manifests.
# The rights that nodeherd needs, for a service account. scripts/kubeconfig prints its kubeconfig.
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeherd, namespace: "kube-system"}
---
apiVersion: v1
kind: Secret
metadata:
  name: nodeherd
  namespace: "kube-system"
  annotations: {kubernetes.io/service-account.name: nodeherd}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeherd}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, create, patch, delete]}
  # Pods are deleted only in a forced drain.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # The namespace's UID tells this cluster from another.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info, kube-root-ca.crt], verbs: [get]}
  # To see what holds a node, and to say why a pod was evicted.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # To see where storage systems keep data. Rook's OSDs and monitors are Deployments.
  - {apiGroups: [longhorn.io], resources: [replicas, shards], verbs: [list, watch]}
  - {apiGroups: [openebs.io], resources: [diskpools], verbs: [list, watch]}
  - {apiGroups: [piraeus.io], resources: [linstorsatellites], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
  # To find the workloads whose pods wrote to a hostPath while nodeherd was down.
  - {apiGroups: [apps], resources: [controllerrevisions, replicasets], verbs: [list]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [cronjobs], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
  # To see whether the workload that wrote to a hostPath still exists.
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [get]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get]}
  - {apiGroups: [longhorn.io], resources: [backingimagedatasources, backingimagemanagers], verbs: [get]}
  # For `scaledBy: pendingPods` and `explain`.
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers, csinodes, csistoragecapacities, storageclasses], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets, replicasets], verbs: [list, watch]}
  # For `explain`.
  - {apiGroups: [""], resources: [limitranges], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeherd}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeherd}
subjects: [{kind: ServiceAccount, name: nodeherd, namespace: "kube-system"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeherd, namespace: kube-system}
rules:
  # Bootstrap tokens are Secrets in kube-system.
  - {apiGroups: [""], resources: [secrets], verbs: [create, get, delete]}
  # These show a database that is another one or is behind, and keep what was seen on the nodes through a restore.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [nodeherd-installations, nodeherd-data], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeherd, namespace: "kube-system"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeherd}
subjects: [{kind: ServiceAccount, name: nodeherd, namespace: "kube-system"}]
