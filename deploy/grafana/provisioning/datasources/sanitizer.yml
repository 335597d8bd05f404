# Leave this file out if Grafana already has a Prometheus: the dashboard lets you choose one.
apiVersion: 1
datasources:
  - name: Sanitizer's Prometheus
    uid: sanitizer-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # Prometheus's scrape_interval, from which Grafana works out $__rate_interval.
      timeInterval: 15s
