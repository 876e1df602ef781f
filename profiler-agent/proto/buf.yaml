version: v1
lint:
  use:
    - DEFAULT
    - COMMENTS
  service_suffix: Profiler
  # Others chose the names in these.
  ignore:
    - otlp
    - pyroscope
