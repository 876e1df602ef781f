# The profiler on this machine, with Prometheus and Grafana. docs/deploy.md has the details.
#
#   docker compose -f deploy/compose.yaml up --detach
#   docker compose -f deploy/compose.yaml exec grafana cat /run/secrets/admin_password
#
# Then sign in at http://localhost:3000 as admin.
#
# With `--env-file deploy/fleet.env`, a gateway and ClickHouse run too: see docs/fleet.md.
name: profiler

x-common: &common
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    secrets:
      condition: service_completed_successfully
    fleet-secrets:
      condition: service_completed_successfully
      required: false

services:
  # Makes the tokens and Grafana's password once, and copies each to the service that needs it.
  secrets: &secrets
    image: busybox:1.37
    network_mode: none
    read_only: true
    cap_drop: [ALL]
    cap_add: [CHOWN, DAC_READ_SEARCH]
    mem_limit: 32m
    entrypoint: [sh, -euc]
    command:
      - |
        umask 077
        # Its name, its reader, and that reader's user.
        share() {
          own=/secrets/profiler/$$1 copy=/secrets/$$2/$$1
          [ -s $$own ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >$$own
          rm -f $$copy
          cp $$own $$copy
          chown $$3 $$copy
        }
        share metrics_token prometheus 65534
        share query_token grafana 472
        share admin_password grafana 472
    volumes:
      - profiler-secrets:/secrets/profiler
      - prometheus-secrets:/secrets/prometheus
      - grafana-secrets:/secrets/grafana

  profiler:
    <<: *common
    build: &build
      context: ..
      dockerfile: deploy/Dockerfile
    command:
      - agent
      - --listen=0.0.0.0:4747
      # Only this file's services share its network.
      - --allow-plaintext
      - --host-root=/proc/1/root
      - --query-token-file=/run/secrets/query_token
      - --metrics-token-file=/run/secrets/metrics_token
    environment: [PROFILER_EXPORT_URL, PROFILER_EXPORT_HEADERS_FILE]
    pid: host
    uts: host
    userns_mode: host
    read_only: true
    # docs/deploy.md says what each is for, and which hosts can do without SYS_ADMIN.
    cap_add: [SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, SETUID, SETGID, KILL, SYS_NICE]
    # Docker's own AppArmor and SELinux policies keep a container from the host's processes.
    security_opt: ["no-new-privileges:true", "apparmor=unconfined", "label=disable"]
    mem_limit: 768m
    ports: ["127.0.0.1:4747:4747"]
    volumes:
      - profiler-secrets:/run/secrets:ro
      - profiler-data:/var/lib/profiler

  prometheus:
    <<: *common
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro,z
      - prometheus-secrets:/run/secrets:ro
      - prometheus-data:/prometheus

  grafana:
    <<: *common
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/admin_password
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro,z
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro,z
      - grafana-secrets:/run/secrets:ro
      - grafana-data:/var/lib/grafana

  fleet-secrets:
    <<: *secrets
    profiles: [fleet]
    command:
      - |
        umask 077
        cd /secrets/gateway
        for name in query_token write_token clickhouse_password; do
          [ -s $$name ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >$$name
          chown 65534 $$name
        done
        echo "Authorization: Bearer $$(cat write_token)" >../profiler/export_headers
        rm -f ../clickhouse/password
        cp clickhouse_password ../clickhouse/password
        chown 101 ../clickhouse/password
    volumes:
      - profiler-secrets:/secrets/profiler
      - gateway-secrets:/secrets/gateway
      - clickhouse-secrets:/secrets/clickhouse

  gateway:
    <<: *common
    profiles: [fleet]
    build: *build
    command:
      - gateway
      - --listen=0.0.0.0:4748
      - --allow-plaintext
      - --query-token-file=/run/secrets/query_token
      - --write-token-file=/run/secrets/write_token
      - --clickhouse=http://clickhouse:8123
      - --clickhouse-user=profiler
      - --clickhouse-password-file=/run/secrets/clickhouse_password
    user: "65534:65534"
    read_only: true
    tmpfs: ["/var/lib/profiler-gateway:uid=65534"]
    mem_limit: 3g
    ports: ["127.0.0.1:4748:4748"]
    volumes:
      - gateway-secrets:/run/secrets:ro

  clickhouse:
    <<: *common
    profiles: [fleet]
    image: clickhouse/clickhouse-server:26.12
    user: "101:101"
    environment:
      CLICKHOUSE_USER: profiler
      CLICKHOUSE_PASSWORD_FILE: /run/secrets/password
    ulimits:
      nofile: 262144
    volumes:
      - clickhouse-secrets:/run/secrets:ro
      - clickhouse-data:/var/lib/clickhouse

volumes:
  profiler-data:
  profiler-secrets:
  prometheus-data:
  prometheus-secrets:
  grafana-data:
  grafana-secrets:
  gateway-secrets:
  clickhouse-data:
  clickhouse-secrets:
