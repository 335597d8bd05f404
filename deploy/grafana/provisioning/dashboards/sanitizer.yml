apiVersion: 1
providers:
  - name: sanitizer
    type: file
    options:
      # The folder that sanitizer.json is copied to.
      path: /var/lib/grafana/dashboards/sanitizer
