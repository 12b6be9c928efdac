apiVersion: 1
providers:
  - name: grbf-stream
    type: file
    options:
      path: /etc/grafana/dashboards
