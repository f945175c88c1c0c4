image:
  # Required. Build deploy/docker/Dockerfile and push it where the cluster can pull it.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  # sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Collectors keep no state. Each opens up to 8 connections to Postgres.
replicas: 2

database:
  # Required. A Secret that holds a postgres:// URL. SQLite does not suit pods, which come and go.
  existingSecret: ""
  key: url

# The collector's TOML file, as in deploy/config/collector.toml. It goes in a ConfigMap, so keep secrets out of it.
# The chart's own listen address, database and TLS files override those in it.
config: ""

# On an IPv6 cluster, "[::]".
bindAddress: 0.0.0.0

tls:
  # A kubernetes.io/tls Secret, with which the pods serve https. They read it at start: restart them when it changes.
  existingSecret: ""

service:
  type: ClusterIP
  port: 9480
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  # Agents send their token only over https. Leave this empty only if TLS ends before the ingress or on its default
  # certificate.
  tlsSecret: ""
  annotations: {}

serviceMonitor:
  enabled: false
  # A Secret that holds a read token with no team.
  existingSecret: ""
  key: token
  interval: 30s
  labels: {}
  # With tls.existingSecret: how Prometheus checks the pods' certificate, such as its serverName and ca.
  tlsConfig: {}

prometheusRule:
  # The text of a rule file: --set-file prometheusRule.rules=deploy/prometheus/rules.yaml
  rules: ""
  labels: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

resources:
  requests:
    cpu: 250m
    memory: 256Mi
  limits:
    memory: 1Gi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile:
    type: RuntimeDefault

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# For secret settings such as AUTOMETER_PUSH_HEADERS, and for files such as the database's CA.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
