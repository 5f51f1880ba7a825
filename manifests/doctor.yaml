# Generated from the chart by manifests/generate.sh.
# Checks one node. Delete it by its label, which spares the namespace and any agent in it:
#   kubectl delete -f manifests/doctor.yaml -l app.kubernetes.io/component=doctor
apiVersion: v1
kind: Namespace
metadata:
  name: podfence
  labels:
    # Only this level admits hostNetwork and NET_ADMIN. The labels outrank a cluster's default.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podfence-doctor
  namespace: podfence
  labels:
    app.kubernetes.io/name: podfence
    app.kubernetes.io/component: doctor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podfence-doctor
  labels:
    app.kubernetes.io/name: podfence
    app.kubernetes.io/component: doctor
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
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podfence-doctor
  labels:
    app.kubernetes.io/name: podfence
    app.kubernetes.io/component: doctor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podfence-doctor
subjects:
  - kind: ServiceAccount
    name: podfence-doctor
    namespace: podfence
---
apiVersion: batch/v1
kind: Job
metadata:
  name: podfence-doctor
  namespace: podfence
  labels:
    app.kubernetes.io/name: podfence
    app.kubernetes.io/component: doctor
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podfence
        app.kubernetes.io/component: doctor
    spec:
      serviceAccountName: podfence-doctor
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      automountServiceAccountToken: true
      restartPolicy: Never
      containers:
        - name: doctor
          args: [doctor]
          image: "localhost/podfence:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 25m
              memory: 32Mi
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN]
            seLinuxOptions:
              type: spc_t
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: PODFENCE_CNI_RESULTS_DIR
              value: "/var/lib/cni/results,/var/lib/cni/cache/results"
            - name: PODFENCE_DENY_ACTION
              value: "drop"
            - name: PODFENCE_EVENTS
              value: "true"
            - name: PODFENCE_FLOW_RATE
              value: "20"
            - name: PODFENCE_HEALTH_PORT
              value: "20244"
            - name: PODFENCE_HOLD_DNS_ANSWERS
              value: "true"
            - name: PODFENCE_LOG_FORMAT
              value: "text"
            - name: PODFENCE_LOG_LEVEL
              value: "info"
            - name: PODFENCE_METRICS_PORT
              value: "20245"
            - name: PODFENCE_NEW_PODS
              value: "closed"
            - name: PODFENCE_REVOCATION_MARK
              value: "0x10000000"
            - name: PODFENCE_REVOKE_CONNECTIONS
              value: "true"
            - name: PODFENCE_SERVICE_NODE_PORT_RANGE
              value: "30000-32767"
