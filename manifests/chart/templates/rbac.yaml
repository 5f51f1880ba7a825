{{ include "podfence.account" (list . "podfence" "agent") }}
---
{{- /* A stopping agent asks whether its DaemonSet is gone. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podfence
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podfence.labels" "agent" | nindent 4 }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [podfence]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podfence
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podfence.labels" "agent" | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: podfence
subjects:
  - kind: ServiceAccount
    name: podfence
    namespace: {{ .Release.Namespace }}
