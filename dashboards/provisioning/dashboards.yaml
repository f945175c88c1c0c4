# Goes in Grafana's provisioning/dashboards folder.
apiVersion: 1
providers:
  - name: autometer
    folder: autometer
    type: file
    options:
      path: /var/lib/grafana/dashboards/autometer
