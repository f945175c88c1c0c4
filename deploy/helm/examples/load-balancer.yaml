# With minimal.yaml: the pods serve https behind a TCP load balancer, and trust a private CA for Postgres.
tls:
  existingSecret: autometer-tls

service:
  type: LoadBalancer
  port: 443
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-scheme: internal

serviceMonitor:
  enabled: true
  existingSecret: autometer-prometheus
  tlsConfig:
    serverName: autometer.example.com

extraEnv:
  - {name: PGSSLMODE, value: verify-full}
  - {name: PGSSLROOTCERT, value: /etc/autometer/postgres/ca.crt}
extraVolumes:
  - {name: postgres-ca, configMap: {name: postgres-ca}}
extraVolumeMounts:
  - {name: postgres-ca, mountPath: /etc/autometer/postgres, readOnly: true}

nodeSelector:
  example.com/pool: platform
tolerations:
  - {key: example.com/pool, value: platform, effect: NoSchedule}
