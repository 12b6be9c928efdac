# docker compose -f deploy/compose.yaml up --build, and then open http://127.0.0.1:3000
name: grbf-stream

x-grbf: &grbf
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  grbf:
    <<: *grbf
    environment: {GRBF_CONFIG: /etc/grbf/grbf.toml}
    # Whoever reaches these ports is a sensor. Publish them beyond 127.0.0.1 only with --curve.
    ports: ["127.0.0.1:5570-5572:5570-5572"]
    volumes: ["grbf:/var/lib/grbf", "./grbf.toml:/etc/grbf/grbf.toml:ro"]
    stop_grace_period: 2m

  feed:
    <<: *grbf
    command: [demo, --feed, --address, "tcp://grbf:5570"]
    init: true
    healthcheck: {disable: true}
    depends_on:
      grbf: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.28.1
    command: [--config.file=/etc/alertmanager/alertmanager.yml, --storage.path=/alertmanager, --data.retention=8760h]
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro", "alertmanager:/alertmanager"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["./grafana/provisioning:/etc/grafana/provisioning:ro", "./grafana/dashboards:/etc/grafana/dashboards:ro"]
    restart: unless-stopped

volumes:
  grbf:
  prometheus:
  alertmanager:
