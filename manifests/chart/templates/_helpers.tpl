{{/* Names are fixed. A node has one table, so a second release must collide with the first. */}}

{{/* Takes the component's name. These are also the selectors, which cannot change. */}}
{{- define "podfence.labels" -}}
app.kubernetes.io/name: podfence
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* The metadata of a pod. Takes the root and the component's name. */}}
{{- define "podfence.podMetadata" -}}
{{- $values := (first .).Values -}}
labels:
  {{- include "podfence.labels" (last .) | nindent 2 }}
  {{- with $values.podLabels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- $annotations := deepCopy ($values.podAnnotations | default dict) }}
{{- if and (eq (last .) "agent") (eq $values.mode "enforce") }}
{{- $_ := set $annotations "kubectl.kubernetes.io/default-container" "agent" }}
{{- end }}
{{- with $annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What every pod has. Service links are off because a Service named podfence-metrics would
     set PODFENCE_METRICS_PORT. */}}
{{- define "podfence.pod" -}}
hostNetwork: true
dnsPolicy: Default
enableServiceLinks: false
securityContext:
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What every container has. */}}
{{- define "podfence.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- with .Values.resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* A container that works on the table. Runtimes give added capabilities to user 0 only. */}}
{{- define "podfence.netAdminContainer" -}}
{{ include "podfence.container" . }}
securityContext:
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add: [NET_ADMIN]
{{- end }}

{{/* With commas between them. The usual folder brings cri-dockerd's with it.
     `helm upgrade --reuse-values` from a release that lacks the value leaves it unset. */}}
{{- define "podfence.cniResultsDirs" -}}
{{- $folder := ternary .Values.cniResultsDir "/var/lib/cni/results" (hasKey .Values "cniResultsDir") -}}
{{ $folder }}{{ if eq (clean $folder) "/var/lib/cni/results" }},/var/lib/cni/cache/results{{ end }}
{{- end }}

{{- define "podfence.stateDir" -}}
{{ ternary .Values.stateDir "/var/lib/kubelet/plugins/podfence" (hasKey .Values "stateDir") }}
{{- end }}

{{/* Empty for false. */}}
{{- define "podfence.bootUnit" -}}
{{ if and (include "podfence.stateDir" .) (ternary .Values.bootUnit true (hasKey .Values "bootUnit")) }}true{{ end }}
{{- end }}

{{/* Continues a securityContext. SELinux keeps the ordinary container type from the node's files. */}}
{{- define "podfence.seLinux" -}}
seLinuxOptions:
  type: spc_t
{{- end }}

{{/* The agent's container, and the doctor's. The type also decides whether the kernel loads a module for it. */}}
{{- define "podfence.agentContainer" -}}
{{ include "podfence.netAdminContainer" . }}
{{- if or (include "podfence.cniResultsDirs" .) (include "podfence.stateDir" .) }}
  {{- include "podfence.seLinux" . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The settings and mounts of a container that installs or removes the boot unit. */}}
{{- define "podfence.bootUnitAccess" -}}
env:
  - name: PODFENCE_STATE_DIR
    value: {{ include "podfence.stateDir" . | quote }}
  {{- if include "podfence.bootUnit" . }}
  - name: PODFENCE_ETC_DIR
    value: /host/etc
  {{- end }}
volumeMounts:
  - name: state
    mountPath: {{ include "podfence.stateDir" . | quote }}
  {{- if include "podfence.bootUnit" . }}
  - name: etc
    mountPath: /host/etc
  {{- end }}
{{- end }}

{{/* Only /etc/systemd is written. But a node may lack it and have a read-only /etc, and a pod
     whose hostPath is missing and cannot be created never starts. */}}
{{- define "podfence.bootUnitVolumes" -}}
- name: state
  hostPath:
    path: {{ include "podfence.stateDir" . | quote }}
    type: DirectoryOrCreate
{{- if include "podfence.bootUnit" . }}
- name: etc
  hostPath:
    path: /etc
    type: Directory
{{- end }}
{{- end }}

{{- define "podfence.unprivilegedContainer" -}}
{{ include "podfence.container" . }}
securityContext:
  runAsUser: 65534
  runAsGroup: 65534
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* Settings are variables, not arguments, so that `kubectl exec -- podfence doctor` has them. */}}
{{- define "podfence.env" -}}
- name: NODE_NAME
  valueFrom:
    fieldRef:
      fieldPath: spec.nodeName
- name: PODFENCE_CNI_RESULTS_DIR
  value: {{ include "podfence.cniResultsDirs" . | quote }}
{{- $mark := .Values.revocationMark }}
{{- range $name, $value := dict
  "ALLOW_MULTICAST" .Values.allowMulticast
  "ALLOW_NODE_PORTS" .Values.allowNodePorts
  "ALLOW_PING" .Values.allowPing
  "ALLOW_SOURCE_CIDRS" (join "," .Values.allowSourceCIDRs)
  "API_SERVER" .Values.apiServer
  "AUDIT" .Values.audit
  "COUNT_RULES" .Values.countRules
  "DENY_ACTION" .Values.denyAction
  "DNS_SERVERS" (join "," .Values.dnsServers)
  "EVENTS" .Values.events
  "FLOW_RATE" (ternary (toString .Values.flowRate) "" (hasKey .Values "flowRate"))
  "HEALTH_PORT" (toString .Values.health.port)
  "HOLD_DNS_ANSWERS" (ternary (toString .Values.holdDNSAnswers) "" (hasKey .Values "holdDNSAnswers"))
  "KUBE_ROUTER_METRICS" .Values.metrics.kubeRouter
  "LABEL_NODE" .Values.labelNode
  "LOG_FORMAT" .Values.log.format
  "LOG_LEVEL" .Values.log.level
  "METRICS_PORT" (toString .Values.metrics.port)
  "NEW_PODS" .Values.newPods
  "POD_EVENTS" (ternary "" "false" (and (not (empty .Values.events)) (ne (toString .Values.podEvents) "false")))
  "REVOCATION_MARK" (ternary (int64 $mark) $mark (kindIs "float64" $mark))
  "REVOKE_CONNECTIONS" (ternary (toString .Values.revokeConnections) "" (hasKey .Values "revokeConnections"))
  "SERVICE_NODE_PORT_RANGE" .Values.serviceNodePortRange
  "TAINTS_WHEN_READY" (join "," .Values.taintsWhenReady)
  "TRUSTED_CIDRS" (join "," .Values.trustedCIDRs)
}}
{{- if $value }}
- name: PODFENCE_{{ $name }}
  value: {{ quote $value }}
{{- end }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* An account with the agent's rights. Takes the root, the name and the component's name. */}}
{{- define "podfence.account" -}}
{{- $root := index . 0 }}
{{- $name := index . 1 }}
{{- $labels := include "podfence.labels" (index . 2) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $root.Release.Namespace }}
  labels:
    {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [clusternetworkpolicies]
    verbs: [list, watch]
  {{- if $root.Values.events }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- end }}
  {{- if $root.Values.rbac.patchNodes }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $root.Release.Namespace }}
{{- end }}

{{/* A pod that is ready once its node has no table, no state and no boot unit. */}}
{{- define "podfence.cleanupPod" -}}
{{ include "podfence.pod" . }}
automountServiceAccountToken: false
initContainers:
  - name: cleanup
    args: [cleanup, --wait]
    {{- include "podfence.netAdminContainer" . | nindent 4 }}
    {{- if include "podfence.stateDir" . }}
      {{- include "podfence.seLinux" . | nindent 6 }}
    {{- include "podfence.bootUnitAccess" . | nindent 4 }}
    {{- end }}
containers:
  - name: idle
    args: [idle]
    {{- include "podfence.unprivilegedContainer" . | nindent 4 }}
{{- if include "podfence.stateDir" . }}
volumes:
  {{- include "podfence.bootUnitVolumes" . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The metadata of an uninstall hook. Takes the root and the weight, by which Helm orders them. */}}
{{- define "podfence.hookMetadata" -}}
name: podfence-cleanup
namespace: {{ (first .).Release.Namespace }}
labels:
  {{- include "podfence.labels" "cleanup" | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
