{{- /* Releases in different namespaces may have the same name. */}}
{{- $role := printf "%s:%s" .Release.Namespace (include "profiler.name" .) | quote }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "profiler.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels:
    {{- include "profiler.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels:
    {{- include "profiler.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role }}
subjects:
  - kind: ServiceAccount
    name: {{ include "profiler.name" . }}
    namespace: {{ .Release.Namespace | quote }}
