# Made from deploy/chart by scripts/render-manifests.
# Prometheus rules, for a scrape job named nodeherd.
groups:
  - name: nodeherd
    rules:
      - alert: NodeherdDown
        expr: absent(up{job="nodeherd"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "nodeherd does not answer, so no group is scaled or repaired."}
      - alert: NodeherdNoLeader
        expr: max(nodeherd_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No nodeherd leads, so no group is scaled or repaired. /readyz says why."}
      - alert: NodeherdCannotRecord
        expr: nodeherd_database_writable == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The database cannot be written. /readyz says why."}
      - alert: NodeherdClusterUnreachable
        expr: nodeherd_cluster_reachable == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "nodeherd cannot reach the API server."}
      - alert: NodeherdRepairPaused
        expr: nodeherd_repair_paused == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "So many nodes are unhealthy that repair has paused. Look for a common cause."}
      - alert: NodeherdZoneUnreachable
        expr: nodeherd_zone_reachable == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Zone {{ $labels.zone }} does not answer."}
      - alert: NodeherdGroupFailing
        expr: nodeherd_group_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Group {{ $labels.group }} has unhealthy nodes, or its new VMs fail."}
      - alert: NodeherdGroupShort
        expr: nodeherd_group_ready < nodeherd_group_target and nodeherd_group_paused == 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Group {{ $labels.group }} has fewer Ready nodes than its target."}
      - alert: NodeherdPodsBlocked
        expr: nodeherd_group_blocked_pods > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} cannot add a node for {{ $value }} pending pods."
          description: >-
            The group's condition RoomForPods says why. Most memory is held by:
            {{ range query "topk(3, sum by (group) (nodeherd_group_held_memory_bytes))" }}
            group {{ .Labels.group }} ({{ .Value | humanize1024 }}B){{ end }}
      - alert: NodeherdVmsInTrouble
        expr: nodeherd_troubled_vms > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "VMs of group {{ $labels.group }} are held up by {{ $labels.reason }}."}
      - alert: NodeherdOrphans
        expr: nodeherd_zone_orphans > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Zone {{ $labels.zone }} has marked machines without a record."}
      - alert: NodeherdSweepPaused
        expr: nodeherd_sweep_paused == 1
        for: 1d
        labels: {severity: warning}
        annotations: {summary: "The sweep is still off, since the database was restored, behind or another one."}
      - alert: NodeherdNotificationsFailing
        expr: nodeherd_notifications_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A receiver of notifications fails. The cluster's condition NotificationsDelivered says which."}
