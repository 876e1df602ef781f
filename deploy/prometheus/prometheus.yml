# Prometheus for the Compose file. docs/monitoring.md shows a fleet, with TLS.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: profiler
    authorization:
      credentials_file: /run/secrets/metrics_token
    static_configs:
      - targets: ["profiler:4747"]
