# promtool test rules alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - name: an agent that stays down, but not one that restarts, nor another job
    interval: 1m
    input_series:
      - { series: 'up{job="profiler", instance="dead"}', values: 1 0x10 }
      - { series: 'up{job="profiler", instance="restarts"}', values: 1x6 0x2 1 }
      - { series: 'up{job="node", instance="dead"}', values: 0x11 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ProfilerAgentDown", alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - { labels: '{instance="dead"}', value: 1 }

  - name: steady loss, but not a trickle, one burst or an idle host
    interval: 1m
    input_series:
      - { series: 'profiler_samples_total{instance="steady"}', values: 0+900x30 }
      - { series: 'profiler_lost_samples_total{instance="steady", reason="ring_full"}', values: 0+60x30 }
      - { series: 'profiler_lost_samples_total{instance="steady", reason="queue_full"}', values: 0+40x30 }
      - { series: 'profiler_samples_total{instance="trickle"}', values: 0+900x30 }
      - { series: 'profiler_lost_samples_total{instance="trickle", reason="ring_full"}', values: 0+5x30 }
      - { series: 'profiler_samples_total{instance="burst"}', values: 0+900x30 }
      - { series: 'profiler_lost_samples_total{instance="burst", reason="ring_full"}', values: 0x10 5000x19 }
      - { series: 'profiler_samples_total{instance="idle"}', values: 0x30 }
      - { series: 'profiler_lost_samples_total{instance="idle", reason="ring_full"}', values: 0x30 }
    alert_rule_test:
      - alertname: ProfilerSamplesLost
        eval_time: 19m
        exp_alerts:
          - exp_labels: { severity: warning, instance: steady }
            exp_annotations:
              summary: The agent at steady loses 10% of its samples.
              description: It cannot keep up. Raise its CPU limit, or lower --frequency.

  - name: many broken stacks, but not a few, nor those of a host that is nearly idle
    interval: 1m
    input_series:
      - { series: 'profiler_walks_total{instance="many", ending="root"}', values: 0+750x30 }
      - { series: 'profiler_walks_total{instance="many", ending="no_unwind_data"}', values: 0+200x30 }
      - { series: 'profiler_walks_total{instance="many", ending="too_deep"}', values: 0+50x30 }
      - { series: 'profiler_walks_total{instance="few", ending="root"}', values: 0+970x30 }
      - { series: 'profiler_walks_total{instance="few", ending="too_deep"}', values: 0+30x30 }
      - { series: 'profiler_walks_total{instance="idle", ending="root"}', values: 0+2x30 }
      - { series: 'profiler_walks_total{instance="idle", ending="too_deep"}', values: 0+2x30 }
    alert_rule_test:
      - alertname: ProfilerStacksBroken
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, instance: many }
            exp_annotations:
              summary: 25% of the stacks at many stop short of their root.
              description: The health dashboard shows why, and `profiler doctor --pid PID` gives the remedy.

  - name: faults that last, but not those that are mended at once
    interval: 1m
    input_series:
      - { series: 'profiler_credentials_stale{instance="lasts"}', values: 1x9 }
      - { series: 'profiler_credentials_stale{instance="mended"}', values: 0x7 1 0 }
      - { series: 'profiler_store_failing{instance="lasts"}', values: 1x9 }
      - { series: 'profiler_store_failing{instance="mended"}', values: 0x7 1 0 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="ProfilerCredentialsStale", instance="lasts"}', value: 1 }
          - { labels: '{alertname="ProfilerHistoryNotSaved", instance="lasts"}', value: 1 }

  - name: a function that grows, and one that is new
    interval: 1m
    input_series:
      - { series: 'profiler_cpu_seconds_total{service_name="api"}', values: 0+100x120 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="api", function="parse"}', values: 0+10x80 835+35x39 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="api", function="other"}', values: 0+90x80 7265+65x39 }
      - { series: 'profiler_cpu_seconds_total{service_name="db"}', values: 0+50x80 4100+100x39 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="db", function="scan"}', values: 0+40x120 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="db", function="spin"}', values: _x80 0+50x40 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="db", function="other"}', values: 0+10x120 }
    alert_rule_test:
      - alertname: ProfilerFunctionShareJumped
        eval_time: 80m
      - alertname: ProfilerFunctionShareJumped
        eval_time: 120m
        exp_alerts:
          - exp_labels: { severity: info, service_name: api, function: parse }
            exp_annotations:
              summary: parse takes 25% more of api's CPU time than an hour ago.
              description: &diff "`profiler diff --since 1h` shows what changed."
          - exp_labels: { severity: info, service_name: db, function: spin }
            exp_annotations:
              summary: spin takes 40% more of db's CPU time than an hour ago.
              description: *diff

  - name: no jump from a function that only enters the list, more load, a restart, a new or a tiny service
    interval: 1m
    input_series:
      - { series: 'profiler_cpu_seconds_total{service_name="enters"}', values: 0+100x180 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="enters", function="f"}', values: _x80 0+40x100 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="enters", function="other"}', values: 0+100x80 8060+60x99 }
      - { series: 'profiler_cpu_seconds_total{service_name="load"}', values: 0+10x80 900+100x99 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="load", function="f"}', values: 0+5x80 450+50x99 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="load", function="other"}', values: 0+5x80 450+50x99 }
      - { series: 'profiler_cpu_seconds_total{service_name="restart"}', values: 0+100x80 0+100x99 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="restart", function="f"}', values: 0+50x80 0+50x99 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="restart", function="other"}', values: 0+50x80 0+50x99 }
      - { series: 'profiler_cpu_seconds_total{service_name="new"}', values: _x80 0+100x100 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="new", function="f"}', values: _x80 0+90x100 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="new", function="other"}', values: _x80 0+10x100 }
      - { series: 'profiler_cpu_seconds_total{service_name="tiny"}', values: 0+1x180 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="tiny", function="f"}', values: 0x80 1+1x99 }
      - { series: 'profiler_function_cpu_seconds_total{service_name="tiny", function="other"}', values: 0+1x80 80x99 }
    promql_expr_test:
      - expr: count(count_over_time(ALERTS[3h])) or vector(0)
        eval_time: 180m
        exp_samples:
          - { labels: "{}", value: 0 }
