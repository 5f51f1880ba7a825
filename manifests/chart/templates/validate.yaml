{{- /* Rules that span several values. The schema could state them, but not explain them. */}}
{{- if and (or .Values.labelNode .Values.taintsWhenReady) (not .Values.rbac.patchNodes) }}
{{- fail "labelNode and taintsWhenReady write to the Node: set rbac.patchNodes=true" }}
{{- end }}
{{- if and .Values.podMonitor.enabled (not .Values.metrics.port) }}
{{- fail "podMonitor.enabled needs a metrics.port other than 0" }}
{{- end }}
{{- if eq (int .Values.health.port) (int .Values.metrics.port) }}
{{- fail "health.port and metrics.port must differ" }}
{{- end }}
