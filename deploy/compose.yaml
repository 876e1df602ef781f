# The profiler on this machine, with Prometheus and Grafana. docs/deploy.md has the details.
#
#   docker compose -f deploy/compose.yaml up --detach
#   docker compose -f deploy/compose.yaml exec grafana cat /run/secrets/admin_password
#
# Then sign in at http://localhost:3000 as admin.
name: profiler

x-common: &common
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    secrets:
      condition: service_completed_successfully

services:
  # Makes the tokens and Grafana's password once, and copies each to the service that needs it.
  secrets:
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
    build:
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

volumes:
  profiler-data:
  profiler-secrets:
  prometheus-data:
  prometheus-secrets:
  grafana-data:
  grafana-secrets:
