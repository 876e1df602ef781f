{{- define "profiler.name" -}}
{{ contains "profiler" .Release.Name | ternary .Release.Name (print .Release.Name "-profiler") }}
{{- end }}

{{- define "profiler.selector" -}}
app.kubernetes.io/name: profiler
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "profiler.labels" -}}
{{ include "profiler.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* It ends with the labels, so that more can follow. */}}
{{- define "profiler.metadata" -}}
name: {{ include "profiler.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "profiler.labels" . | nindent 2 }}
{{- end }}

{{- define "profiler.tokenSecret" -}}
{{ .Values.tokens.existingSecret | default (include "profiler.name" .) }}
{{- end }}

{{- define "profiler.probe" -}}
httpGet:
  path: /healthz
  port: http
  scheme: {{ empty .Values.tls.secretName | ternary "HTTP" "HTTPS" }}
timeoutSeconds: 5
{{- end }}
