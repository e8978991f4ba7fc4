apiVersion: 1
providers:
  - name: oarlock
    type: file
    options: {path: /etc/grafana/dashboards}
