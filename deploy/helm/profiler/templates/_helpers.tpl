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

{{- define "profiler.image" -}}
{{- $repository := required "set image.repository to where you pushed the image that deploy/Dockerfile builds" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "profiler.pullSecrets" -}}
{{- with .Values.image.pullSecrets -}}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "profiler.gateway.name" -}}
{{ include "profiler.name" . | trunc 55 | trimSuffix "-" }}-gateway
{{- end }}

{{/* Another name, so that nothing takes its pods for agents. */}}
{{- define "profiler.gateway.selector" -}}
{{ include "profiler.selector" . | replace "name: profiler" "name: profiler-gateway" }}
{{- end }}

{{- define "profiler.gateway.labels" -}}
{{ include "profiler.labels" . | replace "name: profiler" "name: profiler-gateway" }}
{{- end }}

{{- define "profiler.gateway.metadata" -}}
name: {{ include "profiler.gateway.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "profiler.gateway.labels" . | nindent 2 }}
{{- end }}

{{- define "profiler.gateway.tokenSecret" -}}
{{ .Values.gateway.existingTokenSecret | default (include "profiler.gateway.name" .) }}
{{- end }}
