{{- if and (.Values.prometheusRule).enabled (eq .Values.mode "enforce") -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: podfence
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podfence.labels" "agent" | nindent 4 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
