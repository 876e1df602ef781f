# The addresses and the secret are those of the Compose file.
apiVersion: 1

datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      # The scrape interval.
      timeInterval: 15s

  # One agent. Add a data source for each host whose flame graphs you want.
  - name: Profiler
    uid: profiler
    type: grafana-pyroscope-datasource
    access: proxy
    url: http://profiler:4747
    jsonData:
      # The agent sums samples in windows of this length.
      minStep: 10s
      httpHeaderName1: Authorization
    secureJsonData:
      httpHeaderValue1: Bearer $__file{/run/secrets/query_token}
