# Sends every alert that has a node_group label to nodeherd. Merge it into your own configuration.
route:
  receiver: nobody
  routes:
    - matchers: ['node_group=~".+"']
      receiver: nodeherd
      continue: true
      group_by: [node_group]
      group_wait: 0s
      group_interval: 30s
      # An alert's scale_every can act no more often than this.
      repeat_interval: 5m
receivers:
  - name: nobody
  - name: nodeherd
    webhook_configs:
      - url: http://127.0.0.1:8080/hooks/alertmanager
        send_resolved: true
        http_config:
          authorization:
            credentials_file: /etc/prometheus/nodeherd-token
