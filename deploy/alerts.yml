# Prometheus's alert rules for the server. docs/guide/monitoring.md says what to do about each.
groups:
  - name: dancer
    rules:
      - alert: DancerServerDown
        expr: up{job="dancer"} == 0
        for: 2m
        annotations:
          summary: The server does not answer Prometheus.

      - alert: DancerStoreDown
        expr: dancer_store_up == 0
        for: 2m
        annotations:
          summary: The store takes no events. /health has the cause.

      - alert: DancerEventsStopped
        expr: sum(increase(dancer_events_total[10m])) == 0
        for: 12h
        annotations:
          summary: No event has been posted for 12 hours.

      - alert: DancerModelStale
        expr: dancer_model_age_seconds > 36 * 3600
        annotations:
          summary: The model's training data is over 36 hours old, so a nightly fit may have failed.

      - alert: DancerModelRefused
        expr: dancer_model_refused == 1
        annotations:
          summary: A new model would not load, and the old one is still served.

      - alert: DancerErrors
        # Probes and scrapes are left out. On a quiet site they would outnumber the failures.
        expr: >
          sum(rate(dancer_requests_total{route!~"other|/health|/metrics", status=~"[45].."}[5m]))
          / sum(rate(dancer_requests_total{route!~"other|/health|/metrics"}[5m])) > 0.05
        for: 10m
        annotations:
          summary: Over 5% of the site's requests fail.

      - alert: DancerSlowLists
        expr: >
          histogram_quantile(0.99, sum by (le) (rate(dancer_request_seconds_bucket{route="/recommend"}[5m])))
          > 0.25
        for: 10m
        annotations:
          summary: Over 1% of the lists take more than 250 ms.
