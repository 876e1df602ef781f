{{- $wanted := toString .Values.podMonitor.enabled }}
{{- $isKnown := .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor" }}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") $isKnown) }}
{{- /* By the prefix of their templates: the agents and the gateway, each with its TLS Secret. */}}
{{- $scraped := dict "profiler" .Values.tls.secretName }}
{{- if .Values.gateway.enabled }}
{{- $_ := set $scraped "profiler.gateway" .Values.gateway.tlsSecretName }}
{{- end }}
{{- range $part, $tlsSecret := $scraped }}
{{- with $ }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include (print $part ".metadata") . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The dashboards and alerts expect job="profiler".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include (print $part ".selector") . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ .Values.podMonitor.interval }}
      authorization:
        credentials:
          name: {{ include "profiler.tokenSecret" . | quote }}
          key: metrics
      {{- if $tlsSecret }}
      {{- if not .Values.podMonitor.tlsConfig }}
      {{- fail "with TLS, set podMonitor.tlsConfig so that Prometheus can verify the agents, or podMonitor.enabled=false" }}
      {{- end }}
      scheme: https
      tlsConfig:
        {{- toYaml .Values.podMonitor.tlsConfig | nindent 8 }}
      {{- end }}
      {{- if eq $part "profiler" }}
      relabelings:
        # A node keeps its name when its pod is replaced.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
