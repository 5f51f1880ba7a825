# Generated from the chart by manifests/generate.sh.
# Undoes an applied install.yaml, and cleans every node. It is not for Helm.
#   kubectl apply -f manifests/uninstall.yaml
#   kubectl -n podfence rollout status ds/podfence
#   kubectl delete -f manifests/uninstall.yaml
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
  name: podfence
  namespace: podfence
  labels:
    app.kubernetes.io/name: podfence
    app.kubernetes.io/component: agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podfence
  labels:
    app.kubernetes.io/name: podfence
    app.kubernetes.io/component: agent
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
  name: podfence
  labels:
    app.kubernetes.io/name: podfence
    app.kubernetes.io/component: agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podfence
subjects:
  - kind: ServiceAccount
    name: podfence
    namespace: podfence
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podfence
  namespace: podfence
  labels:
    app.kubernetes.io/name: podfence
    app.kubernetes.io/component: agent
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
  namespace: podfence
  labels:
    app.kubernetes.io/name: podfence
    app.kubernetes.io/component: agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: podfence
subjects:
  - kind: ServiceAccount
    name: podfence
    namespace: podfence
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podfence
  namespace: podfence
  labels:
    app.kubernetes.io/name: podfence
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: podfence
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 100%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podfence
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: podfence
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
      automountServiceAccountToken: false
      initContainers:
        - name: cleanup
          args: [cleanup, --wait]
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
            - name: PODFENCE_STATE_DIR
              value: "/var/lib/kubelet/plugins/podfence"
            - name: PODFENCE_ETC_DIR
              value: /host/etc
          volumeMounts:
            - name: state
              mountPath: "/var/lib/kubelet/plugins/podfence"
            - name: etc
              mountPath: /host/etc
      containers:
        - name: idle
          args: [idle]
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
            runAsUser: 65534
            runAsGroup: 65534
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      volumes:
        - name: state
          hostPath:
            path: "/var/lib/kubelet/plugins/podfence"
            type: DirectoryOrCreate
        - name: etc
          hostPath:
            path: /etc
            type: Directory
