# For Grafana's provisioning/alerting folder. Choose this contact point in rules that have a node_group label.
apiVersion: 1
contactPoints:
  - orgId: 1
    name: nodeherd
    receivers:
      - uid: nodeherd
        type: webhook
        disableResolveMessage: false
        settings:
          url: http://127.0.0.1:8080/hooks/alertmanager
          httpMethod: POST
          authorization_scheme: Bearer
          authorization_credentials: $NODEHERD_TOKEN
