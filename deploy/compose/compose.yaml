# Copy env.example to .env, fill in its passwords, and run: docker compose up -d
name: autometer

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # Unlike the default driver, this one rotates its files.
  logging:
    driver: local

x-autometer: &autometer
  <<: *confined
  build:
    context: ../..
    dockerfile: deploy/docker/Dockerfile
  read_only: true
  environment:
    # Overrides the SQLite file that collector.toml names.
    AUTOMETER_DATABASE: postgres://autometer@postgres/autometer
    # Kept out of the URL, where it would need escaping.
    PGPASSWORD: &postgres-password ${POSTGRES_PASSWORD:?set it in .env}
  depends_on:
    postgres:
      condition: service_healthy

services:
  collector:
    <<: *autometer
    command: [collector, --listen, "0.0.0.0:9480", --config, /etc/autometer/collector.toml]
    volumes:
      - ../config/collector.toml:/etc/autometer/collector.toml:ro
    ports: ["127.0.0.1:9480:9480"]
    networks: [default, database]
    # Draining takes up to 10 seconds.
    stop_grace_period: 30s
    healthcheck:
      # The image has no HTTP client.
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/9480 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && grep -q '^HTTP/1.. 200' <&3
      interval: 10s
      timeout: 5s
      start_period: 1m

  prometheus-token:
    <<: *autometer
    entrypoint: [sh, /usr/local/bin/renew-token, prometheus, /var/lib/autometer/token]
    volumes:
      - ./renew-token:/usr/local/bin/renew-token:ro
      - prometheus-token:/var/lib/autometer
    networks: [database]
    restart: "no"

  postgres:
    <<: *confined
    image: postgres:17-bookworm
    user: postgres
    environment:
      POSTGRES_USER: autometer
      POSTGRES_PASSWORD: *postgres-password
    volumes:
      - postgres:/var/lib/postgresql/data
    networks: [database]
    shm_size: 256mb
    stop_grace_period: 1m
    healthcheck:
      # Over TCP, since the server that sets up a new volume answers on the Unix socket and then goes away.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, autometer]
      interval: 5s
      start_period: 1m

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=400d
    read_only: true
    # The group that may read the token.
    group_add: ["10001"]
    volumes:
      - ../prometheus/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ../prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro
      - prometheus-token:/etc/prometheus/autometer:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    depends_on:
      prometheus-token:
        condition: service_completed_successfully

  grafana:
    <<: *confined
    image: grafana/grafana:13.2.3
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ../../dashboards/provisioning/dashboards.yaml:/etc/grafana/provisioning/dashboards/autometer.yaml:ro
      - ../../dashboards/provisioning/datasources.yaml:/etc/grafana/provisioning/datasources/autometer.yaml:ro
      - ../../dashboards:/var/lib/grafana/dashboards/autometer:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

networks:
  database:
    internal: true

volumes:
  grafana:
  postgres:
  prometheus:
  prometheus-token:
