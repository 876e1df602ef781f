apiVersion: 1

providers:
  - name: profiler
    folder: Profiler
    type: file
    options:
      path: /var/lib/grafana/dashboards
