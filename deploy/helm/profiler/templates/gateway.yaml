{{- $gateway := .Values.gateway }}
{{- if $gateway.enabled }}
{{- $clickhouse := $gateway.clickhouse }}
{{- $name := include "profiler.gateway.name" . }}
{{- $probe := dict "path" "/healthz" "port" "http" "scheme" (empty $gateway.tlsSecretName | ternary "HTTP" "HTTPS") }}
{{- /* By the name of their folder in /etc/profiler: a Secret, and the keys that the gateway may see. */}}
{{- $secrets := dict
  "tokens" (list (include "profiler.gateway.tokenSecret" .) "query" "write")
  "metrics" (list (include "profiler.tokenSecret" .) "metrics")
  "tls" (list $gateway.tlsSecretName "tls.crt" "tls.key")
  "clickhouse" (list $clickhouse.passwordSecretName "password")
  "clickhouse-ca" (list $clickhouse.caSecretName "ca.crt") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "profiler.gateway.metadata" . | nindent 2 }}
spec:
  replicas: {{ $gateway.replicas }}
  selector:
    matchLabels:
      {{- include "profiler.gateway.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "profiler.gateway.labels" . | nindent 8 }}
      annotations: {{ toJson $gateway.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      # A Service would add PROFILER_* variables, which the gateway takes as flags.
      enableServiceLinks: false
      nodeSelector: {{ toJson $gateway.nodeSelector }}
      tolerations: {{ toJson $gateway.tolerations }}
      affinity: {{ toJson $gateway.affinity }}
      {{- include "profiler.pullSecrets" . | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: gateway
          {{- include "profiler.image" . | nindent 10 }}
          args:
            - gateway
            - --listen={{ .Values.listen.address }}:{{ $gateway.port }}
            - {{ required "set gateway.clickhouse.url" $clickhouse.url | print "--clickhouse=" | quote }}
            - {{ print "--clickhouse-database=" $clickhouse.database | quote }}
            - {{ print "--clickhouse-user=" $clickhouse.user | quote }}
            {{- with $clickhouse.cluster }}
            - {{ print "--clickhouse-cluster=" . | quote }}
            {{- end }}
            {{- if $clickhouse.passwordSecretName }}
            - --clickhouse-password-file=/etc/profiler/clickhouse/password
            {{- end }}
            {{- if $clickhouse.caSecretName }}
            - --clickhouse-ca-file=/etc/profiler/clickhouse-ca/ca.crt
            {{- end }}
            {{- with $gateway.retention }}
            - {{ print "--retention=" . | quote }}
            {{- end }}
            - --query-token-file=/etc/profiler/tokens/query
            - --write-token-file=/etc/profiler/tokens/write
            - --metrics-token-file=/etc/profiler/metrics/metrics
            {{- if $gateway.tlsSecretName }}
            - --tls-cert=/etc/profiler/tls/tls.crt
            - --tls-key=/etc/profiler/tls/tls.key
            {{- else }}
            - --allow-plaintext
            {{- end }}
            {{- range $gateway.debuginfod }}
            - {{ print "--debuginfod=" . | quote }}
            {{- end }}
            {{- range $gateway.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: http
              containerPort: {{ $gateway.port }}
          readinessProbe:
            httpGet: {{ toJson $probe }}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {{ toJson $probe }}
            timeoutSeconds: 5
            periodSeconds: 30
          resources: {{ toJson $gateway.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /var/lib/profiler-gateway
            {{- range $folder, $secret := $secrets }}
            {{- if first $secret }}
            - name: {{ $folder }}
              mountPath: /etc/profiler/{{ $folder }}
              readOnly: true
            {{- end }}
            {{- end }}
      volumes:
        - name: data
          emptyDir: {}
        {{- range $folder, $secret := $secrets }}
        {{- if first $secret }}
        - name: {{ $folder }}
          secret:
            secretName: {{ first $secret | quote }}
            # 0440
            defaultMode: 288
            items:
              {{- range rest $secret }}
              - { key: {{ . }}, path: {{ . }} }
              {{- end }}
        {{- end }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "profiler.gateway.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "profiler.gateway.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ $gateway.port }}
      targetPort: http
{{- if not $gateway.existingTokenSecret }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $write := dig "data" "write" (randAlphaNum 48 | b64enc) $installed }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "profiler.gateway.metadata" . | nindent 2 }}
data:
  query: {{ dig "data" "query" (randAlphaNum 48 | b64enc) $installed | quote }}
  write: {{ quote $write }}
  headers: {{ print "Authorization: Bearer " (b64dec $write) | b64enc | quote }}
{{- end }}
{{- end }}
