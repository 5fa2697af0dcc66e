{{- $name := include "nodeherd.name" . }}
{{- $account := include "nodeherd.serviceAccount" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $account }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- if .Values.serviceAccount.tokenSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "nodeherd.metadata" . | nindent 2 }}
  annotations: {kubernetes.io/service-account.name: {{ $account }}}
type: kubernetes.io/service-account-token
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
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
{{ include "nodeherd.binding" (dict "root" . "kind" "ClusterRole" "name" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: kube-system}
rules:
  # Bootstrap tokens are Secrets in kube-system.
  - {apiGroups: [""], resources: [secrets], verbs: [create, get, delete]}
  # These show a database that is another one or is behind, and keep what was seen on the nodes through a restore.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [nodeherd-installations, nodeherd-data], verbs: [get, create, patch]}
---
{{ include "nodeherd.binding" (dict "root" . "kind" "Role" "name" $name "namespace" "kube-system") }}
{{- if eq (include "nodeherd.store" .) "postgres" }}
{{- $leader := printf "%s-leader" $name }}
---
# The leader labels its own pod, for the Service.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $leader }}, namespace: {{ quote .Release.Namespace }}}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
---
{{ include "nodeherd.binding" (dict "root" . "kind" "Role" "name" $leader "namespace" .Release.Namespace) }}
{{- end }}
{{- end }}
