# docs/monitoring.md explains these, and alerts.test.yml tests them.
groups:
  - name: profiler-agents
    rules:
      - alert: ProfilerAgentDown
        expr: up{job="profiler"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The agent at {{ $labels.instance }} cannot be scraped."
          description: It has stopped or stalled, or it refuses the token. Prometheus's page of targets says which.

      - alert: ProfilerSamplesLost
        expr: |
          sum without (reason) (rate(profiler_lost_samples_total[10m]))
          / (sum without (reason) (rate(profiler_lost_samples_total[10m])) + rate(profiler_samples_total[10m]))
          > 0.01
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The agent at {{ $labels.instance }} loses {{ $value | humanizePercentage }} of its samples."
          description: It cannot keep up. Raise its CPU limit, or lower --frequency.

      - alert: ProfilerStacksBroken
        # With less than a sample a second, a few stacks would decide.
        expr: |
          sum without (ending) (rate(profiler_walks_total{ending!="root"}[10m]))
          / (sum without (ending) (rate(profiler_walks_total[10m])) > 1)
          > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the stacks at {{ $labels.instance }} stop short of their root."
          description: The health dashboard shows why, and `profiler doctor --pid PID` gives the remedy.

      - alert: ProfilerCredentialsStale
        expr: profiler_credentials_stale == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The agent at {{ $labels.instance }} cannot use a new token or certificate."
          description: The old one is still in force. The agent's log says what is wrong.

      - alert: ProfilerHistoryNotSaved
        expr: profiler_store_failing == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The agent at {{ $labels.instance }} cannot write its history to disk."
          description: The agent's log says why.

  - name: profiler-functions
    rules:
      # A function's share of its service's CPU time on one host, where there are enough samples to tell.
      - record: function:profiler_cpu_share:rate10m
        expr: |
          rate(profiler_function_cpu_seconds_total{service_name!="other"}[10m])
          / ignoring (function) group_left () (rate(profiler_cpu_seconds_total[10m]) > 0.05)

      # A function that had no series an hour ago may have been part of `other`. So its rise counts
      # only as far as it exceeds the fall of `other`.
      - alert: ProfilerFunctionShareJumped
        expr: |
          max by (job, service_name, function) (
            (
              function:profiler_cpu_share:rate10m{function!="other"} - function:profiler_cpu_share:rate10m offset 1h
              and profiler_function_cpu_seconds_total offset 70m
            )
            or
            (
              function:profiler_cpu_share:rate10m{function!="other"}
              - (function:profiler_cpu_share:rate10m offset 1h or 0 * function:profiler_cpu_share:rate10m)
              - ignoring (function) group_left clamp_min(
                function:profiler_cpu_share:rate10m{function="other"} offset 1h
                - function:profiler_cpu_share:rate10m{function="other"},
                0
              )
            )
          )
          > 0.15
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.function }} takes {{ $value | humanizePercentage }} more of {{ $labels.service_name }}'s CPU time than an hour ago."
          description: "`profiler diff --since 1h` shows what changed."
