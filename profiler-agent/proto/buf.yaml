version: v1
lint:
  use:
    - DEFAULT
    - COMMENTS
  service_suffix: Profiler
