# Goes in Grafana's provisioning/datasources folder, unless Grafana already has your Prometheus.
apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      # Rates are taken over at least four of these, so it must not be below the scrape interval.
      timeInterval: 60s
