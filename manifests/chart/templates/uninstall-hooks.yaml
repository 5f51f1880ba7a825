{{- /*
These run after the release's own objects are gone, so they bring their own account. Helm awaits
a Job but not a DaemonSet, so a Job awaits the DaemonSet.
*/}}
{{- if and .Values.uninstallHooks (eq .Values.mode "enforce") -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podfence.hookMetadata" (list . 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podfence.hookMetadata" (list . 1) | nindent 2 }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [podfence-cleanup]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "podfence.hookMetadata" (list . 2) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: podfence-cleanup
subjects:
  - kind: ServiceAccount
    name: podfence-cleanup
    namespace: {{ .Release.Namespace }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "podfence.hookMetadata" (list . 3) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "podfence.labels" "cleanup" | nindent 6 }}
  template:
    metadata:
      {{- include "podfence.podMetadata" (list . "cleanup") | nindent 6 }}
    spec:
      serviceAccountName: podfence-cleanup
      {{- include "podfence.cleanupPod" . | nindent 6 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "podfence.hookMetadata" (list . 4) | nindent 2 }}
spec:
  backoffLimit: 1
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      {{- include "podfence.podMetadata" (list . "await-cleanup") | nindent 6 }}
    spec:
      serviceAccountName: podfence-cleanup
      {{- include "podfence.pod" . | nindent 6 }}
      automountServiceAccountToken: true
      restartPolicy: Never
      containers:
        - name: await
          args: [await-rollout, {{ .Release.Namespace }}/podfence-cleanup]
          {{- include "podfence.unprivilegedContainer" . | nindent 10 }}
          {{- with .Values.apiServer }}
          env:
            - name: PODFENCE_API_SERVER
              value: {{ quote . }}
          {{- end }}
{{- end }}
