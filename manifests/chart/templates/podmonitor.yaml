{{- if and .Values.podMonitor.enabled (eq .Values.mode "enforce") -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: podfence
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podfence.labels" "agent" | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "podfence.labels" "agent" | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
