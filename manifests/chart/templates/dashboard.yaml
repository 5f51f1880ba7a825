{{- if and (.Values.dashboard).enabled (eq .Values.mode "enforce") -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: podfence-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podfence.labels" "agent" | nindent 4 }}
    {{- with .Values.dashboard.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  podfence.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
