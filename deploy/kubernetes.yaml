# nodeherd inside the cluster that it serves. It needs rbac.yaml and a Secret; see docs/operating.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: nodeherd, namespace: kube-system}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 5Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nodeherd, namespace: kube-system}
spec:
  replicas: 1
  # There is one writer.
  strategy: {type: Recreate}
  selector: {matchLabels: {app.kubernetes.io/name: nodeherd}}
  template:
    metadata: {labels: {app.kubernetes.io/name: nodeherd}}
    spec:
      serviceAccountName: nodeherd
      priorityClassName: system-cluster-critical
      # Its Service's variables would have the prefix of its own.
      enableServiceLinks: false
      # Never on a node that it could remove.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: nodeherd.io/group, operator: DoesNotExist}]}]
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nodeherd
          image: registry.example.com/nodeherd:0.1.0
          env: [{name: NODEHERD_LOG_FORMAT, value: json}]
          ports: [{name: http, containerPort: 8080}]
          livenessProbe: {httpGet: {path: /healthz, port: http}}
          readinessProbe: {httpGet: {path: /readyz, port: http}}
          resources: {requests: {cpu: 50m, memory: 128Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/nodeherd, readOnly: true}
            - {name: data, mountPath: /var/lib/nodeherd}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, secret: {secretName: nodeherd-config}}
        - {name: data, persistentVolumeClaim: {claimName: nodeherd}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: nodeherd, namespace: kube-system}
spec:
  selector: {app.kubernetes.io/name: nodeherd}
  ports: [{name: http, port: 8080}]
  # The dashboard and the metrics say why it is not ready.
  publishNotReadyAddresses: true
