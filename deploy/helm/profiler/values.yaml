image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Samples a second on each CPU.
frequency: 19

# Keys of pod labels that samples get too: `team` becomes `label_team`.
podLabelKeys: []

# Any other flags of `profiler agent`, as in ["--label=cluster=eu-1"].
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

history:
  # A folder on each node, which outlives the pod and the release.
  # The default is /var/lib/profiler-pods/NAMESPACE/RELEASE.
  hostPath: ""
  retention: 14d
  size: 1GiB

# In a cluster that has only IPv6, the address is "[::]".
listen:
  address: 0.0.0.0
  port: 4747

tokens:
  # A Secret with the keys `query` and `metrics`. Without one, the chart makes random tokens, which
  # `helm upgrade` keeps. Give one if manifests come from `helm template`, as in Argo CD.
  existingSecret: ""

tls:
  # A Secret with tls.crt and tls.key. Without one, the pod network carries plain text.
  secretName: ""
  # A Secret with ca.crt. Clients then need a certificate that it signed.
  clientCaSecretName: ""

# Pushing profiles to an OTLP back end.
export:
  # As in https://collector.monitoring:4318. Without it, nothing is pushed.
  url: ""
  # http or grpc
  protocol: http
  # A Secret with the key `headers`, which has a header on each line.
  headersSecretName: ""
  # A Secret with ca.crt, if no public authority has signed the back end's certificate.
  caSecretName: ""
  # A Secret with tls.crt and tls.key, for a back end that asks for a certificate.
  certSecretName: ""

# One view of all nodes, over a ClickHouse of your own. Unless export.url is set, the agents export
# to it.
gateway:
  enabled: false
  replicas: 2
  port: 4748
  clickhouse:
    # Required, as in http://clickhouse.databases:8123
    url: ""
    database: profiler
    # With the name of a cluster, the tables are replicated and distributed.
    cluster: ""
    user: default
    # A Secret with the key `password`.
    passwordSecretName: ""
    # A Secret with ca.crt, if no public authority has signed ClickHouse's certificate.
    caSecretName: ""
  # Without it, the database keeps the retention that it has, which at first is 14d.
  retention: ""
  # URLs of the servers that have the debug files of stripped programs.
  debuginfod: []
  # A Secret with the keys `query`, `write`, and `headers`: "Authorization: Bearer WRITE_TOKEN".
  # Without one, the chart makes it, as it does for `tokens`.
  existingTokenSecret: ""
  # A Secret with tls.crt and tls.key, for RELEASE-gateway.NAMESPACE.svc. See export.caSecretName.
  tlsSecretName: ""
  # Any other flags of `profiler gateway`.
  extraArgs: []
  # The limit has room for full queues, four large queries and a worker.
  resources:
    requests:
      cpu: 250m
      memory: 256Mi
    limits:
      memory: 3Gi
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  podAnnotations: {}

# Debian's and Ubuntu's kernels ask for SYS_ADMIN while kernel.perf_event_paranoid is above 2, which
# is their default. On other nodes turn this off, for BPF, PERFMON and CHECKPOINT_RESTORE instead.
sysAdmin: true

# The limit has room for one worker at its cap of 512 MiB. A CPU limit would cost samples.
resources:
  requests:
    cpu: 20m
    memory: 96Mi
  limits:
    memory: 768Mi

podMonitor:
  # true, false, or auto: wherever the Prometheus Operator is installed.
  enabled: auto
  interval: 30s
  # For the podMonitorSelector of your Prometheus.
  labels: {}
  # With TLS: the Operator's `ca` and `serverName`, and for mutual TLS its `cert` and `keySecret`.
  tlsConfig: {}

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}
