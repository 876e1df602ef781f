{{- if not .Values.tokens.existingSecret }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (include "profiler.name" .) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "profiler.metadata" . | nindent 2 }}
data:
  {{- range list "query" "metrics" }}
  {{ . }}: {{ dig "data" . (randAlphaNum 48 | b64enc) $installed | quote }}
  {{- end }}
{{- end }}
