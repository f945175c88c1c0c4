# With minimal.yaml: TLS ends at an ingress, and the Prometheus Operator scrapes the pods.
replicas: 3

config: |
  retention = "180d"

  [teams.payments]
  users = ["*@payments.example.com"]

ingress:
  enabled: true
  className: traefik
  host: autometer.example.com
  tlsSecret: autometer-tls
  annotations:
    cert-manager.io/cluster-issuer: company

serviceMonitor:
  enabled: true
  existingSecret: autometer-prometheus
  labels:
    release: kube-prometheus-stack
