global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: dancer
    # A server with a token needs these two lines.
    # authorization:
    #   credentials_file: /etc/prometheus/dancer-token
    static_configs:
      - targets: ["localhost:8000"]
