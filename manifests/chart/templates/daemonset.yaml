{{- $cleanup := eq .Values.mode "cleanup" -}}
{{- $results := include "podfence.cniResultsDirs" . | splitList "," | compact -}}
{{- $volumes := list "cni-results" "cri-dockerd-results" -}}
{{- $state := include "podfence.stateDir" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podfence
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podfence.labels" "agent" | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "podfence.labels" "agent" | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      {{- /* A node that is down must not hold up the cleanup of the others. */}}
      maxUnavailable: {{ ternary "100%" .Values.maxUnavailable $cleanup }}
  template:
    metadata:
      {{- include "podfence.podMetadata" (list . "agent") | nindent 6 }}
    spec:
      serviceAccountName: podfence
      {{- if $cleanup }}
      {{- include "podfence.cleanupPod" . | nindent 6 }}
      {{- else }}
      {{- include "podfence.pod" . | nindent 6 }}
      automountServiceAccountToken: true
      {{- if include "podfence.bootUnit" . }}
      initContainers:
        - name: install-boot-unit
          args: [install-boot-unit]
          {{- include "podfence.container" . | nindent 10 }}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            {{- include "podfence.seLinux" . | nindent 12 }}
          {{- include "podfence.bootUnitAccess" . | nindent 10 }}
            - name: run
              mountPath: /run/podfence
      {{- end }}
      containers:
        - name: agent
          args: [agent]
          {{- include "podfence.agentContainer" . | nindent 10 }}
          env:
            - name: PODFENCE_DAEMON_SET
              value: {{ .Release.Namespace }}/podfence
            - name: PODFENCE_STATE_DIR
              value: {{ quote $state }}
            - name: PODFENCE_MEMORY_LIMIT
              valueFrom:
                resourceFieldRef:
                  resource: limits.memory
            {{- include "podfence.env" . | nindent 12 }}
          ports:
            - name: health
              containerPort: {{ .Values.health.port }}
              protocol: TCP
            {{- with .Values.metrics.port }}
            - name: metrics
              containerPort: {{ . }}
              protocol: TCP
            {{- end }}
          livenessProbe:
            httpGet:
              path: /healthz
              port: health
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: health
            periodSeconds: 2
            timeoutSeconds: 2
          volumeMounts:
            - name: run
              mountPath: /run/podfence
            {{- range $index, $folder := $results }}
            - name: {{ index $volumes $index }}
              mountPath: {{ quote $folder }}
              readOnly: true
            {{- end }}
            {{- with $state }}
            - name: state
              mountPath: {{ quote . }}
            {{- end }}
      volumes:
        - name: run
          emptyDir:
            medium: Memory
            sizeLimit: 1Mi
        {{- range $index, $folder := $results }}
        - name: {{ index $volumes $index }}
          hostPath:
            path: {{ quote $folder }}
            {{- /* The runtime makes it for a node's first pod, which may come after the agent. */}}
            type: DirectoryOrCreate
        {{- end }}
        {{- if $state }}
        {{- include "podfence.bootUnitVolumes" . | nindent 8 }}
        {{- end }}
      {{- end }}
