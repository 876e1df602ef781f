{{- $tls := .Values.tls }}
{{- $export := deepCopy .Values.export }}
{{- if and .Values.gateway.enabled (not $export.url) }}
{{- $scheme := empty .Values.gateway.tlsSecretName | ternary "http" "https" }}
{{- $_ := set $export "url" (printf "%s://%s.%s.svc:%d" $scheme (include "profiler.gateway.name" .) .Release.Namespace (int .Values.gateway.port)) }}
{{- $_ := set $export "headersSecretName" (include "profiler.gateway.tokenSecret" .) }}
{{- end }}
{{- if and $tls.clientCaSecretName (not $tls.secretName) }}
{{- fail "tls.clientCaSecretName needs tls.secretName" }}
{{- end }}
{{- /* Secrets by the name of their folder in /etc/profiler. Those without a name are left out. */}}
{{- $secrets := dict "tokens" (include "profiler.tokenSecret" .) "tls" $tls.secretName "clients" $tls.clientCaSecretName }}
{{- if $export.url }}
{{- $secrets = merge $secrets (dict "export-headers" $export.headersSecretName "export-ca" $export.caSecretName "export-cert" $export.certSecretName) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "profiler.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "profiler.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      # Two agents cannot share a history.
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "profiler.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "profiler.name" . }}
      hostPID: true
      # A Service called profiler would add PROFILER_* variables, which the agent takes as flags.
      enableServiceLinks: false
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- include "profiler.pullSecrets" . | nindent 6 }}
      containers:
        - name: agent
          {{- include "profiler.image" . | nindent 10 }}
          args:
            - agent
            - --listen={{ .Values.listen.address }}:{{ .Values.listen.port }}
            - --frequency={{ .Values.frequency }}
            - --retention={{ .Values.history.retention }}
            - --retention-size={{ .Values.history.size }}
            - --host-root=/proc/1/root
            - --query-token-file=/etc/profiler/tokens/query
            - --metrics-token-file=/etc/profiler/tokens/metrics
            {{- if $tls.secretName }}
            - --tls-cert=/etc/profiler/tls/tls.crt
            - --tls-key=/etc/profiler/tls/tls.key
            {{- else }}
            - --allow-plaintext
            {{- end }}
            {{- if $tls.clientCaSecretName }}
            - --tls-client-ca=/etc/profiler/clients/ca.crt
            {{- end }}
            {{- if $export.url }}
            - {{ print "--export-url=" $export.url | quote }}
            - --export-protocol={{ $export.protocol }}
            {{- if $export.headersSecretName }}
            - --export-headers-file=/etc/profiler/export-headers/headers
            {{- end }}
            {{- if $export.caSecretName }}
            - --export-ca-file=/etc/profiler/export-ca/ca.crt
            {{- end }}
            {{- if $export.certSecretName }}
            - --export-cert-file=/etc/profiler/export-cert/tls.crt
            - --export-key-file=/etc/profiler/export-cert/tls.key
            {{- end }}
            {{- end }}
            {{- range .Values.podLabelKeys }}
            - {{ print "--pod-label=" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: PROFILER_KUBERNETES_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: http
              containerPort: {{ .Values.listen.port }}
          startupProbe:
            {{- include "profiler.probe" . | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            {{- include "profiler.probe" . | nindent 12 }}
          livenessProbe:
            {{- include "profiler.probe" . | nindent 12 }}
            periodSeconds: 30
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add:
                {{- if .Values.sysAdmin }}
                - SYS_ADMIN
                {{- else }}
                - BPF
                - PERFMON
                - CHECKPOINT_RESTORE
                {{- end }}
                - SYS_PTRACE
                - DAC_READ_SEARCH
                - SETUID
                - SETGID
                - KILL
                - SYS_NICE
            # The runtimes' own policies keep a container from the host's processes, and some of
            # them from BPF. The workers, which parse the files, have a strict filter of their own.
            appArmorProfile:
              type: Unconfined
            seccompProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - name: history
              mountPath: /var/lib/profiler
            {{- range $folder, $secret := $secrets }}
            {{- if $secret }}
            - name: {{ $folder }}
              mountPath: /etc/profiler/{{ $folder }}
              readOnly: true
            {{- end }}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: history
          hostPath:
            path: {{ .Values.history.hostPath | default (printf "/var/lib/profiler-pods/%s/%s" .Release.Namespace .Release.Name) | quote }}
            type: DirectoryOrCreate
        {{- range $folder, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $folder }}
          secret:
            secretName: {{ quote $secret }}
            # 0400
            defaultMode: 256
            {{- if has $folder (list "clients" "export-ca") }}
            # An authority's Secret may hold its key too.
            items: [{ key: ca.crt, path: ca.crt }]
            {{- else if and (eq $folder "export-headers") $.Values.gateway.enabled }}
            # A node must not have the token that reads the whole fleet.
            items: [{ key: headers, path: headers }]
            {{- end }}
        {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
