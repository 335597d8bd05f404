# A whole configuration for one host. For an existing Prometheus, take the job and the rule file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # SanitizerExporterDown and the dashboard go by this name.
  - job_name: sanitizer
    static_configs:
      - targets: ["127.0.0.1:9753"]
