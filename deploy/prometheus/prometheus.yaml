# The compose stack uses this file as it is. For another Prometheus, copy the job and the rule file.
# Paths are relative to this file.

global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - rules.yaml

scrape_configs:
  # The rules look for this job name.
  - job_name: autometer
    # Off the collector's own machine or network, use https: the token is sent with each scrape.
    scheme: http
    authorization:
      # A read token with no team: autometer token create prometheus --scope read
      credentials_file: autometer/token
    static_configs:
      # List each collector, not their load balancer: request counters belong to one process.
      - targets: ["collector:9480"]
