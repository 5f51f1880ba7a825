{{- if .Values.doctor.enabled -}}
{{ include "podfence.account" (list . "podfence-doctor" "doctor") }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: podfence-doctor
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podfence.labels" "doctor" | nindent 4 }}
spec:
  backoffLimit: 0
  template:
    metadata:
      {{- include "podfence.podMetadata" (list . "doctor") | nindent 6 }}
    spec:
      serviceAccountName: podfence-doctor
      {{- include "podfence.pod" . | nindent 6 }}
      automountServiceAccountToken: true
      restartPolicy: Never
      {{- with .Values.doctor.nodeName }}
      nodeName: {{ quote . }}
      {{- end }}
      containers:
        - name: doctor
          args: [doctor{{ if .Values.doctor.bundle }}, --bundle{{ end }}]
          {{- include "podfence.agentContainer" . | nindent 10 }}
          env:
            {{- include "podfence.env" . | nindent 12 }}
{{- end }}
