# Generated from the chart by manifests/generate.sh.
# Deleting these objects leaves the last rules on each node for a time. uninstall.yaml removes them at once.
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
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podfence
        app.kubernetes.io/component: agent
      annotations:
        kubectl.kubernetes.io/default-container: agent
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
      automountServiceAccountToken: true
      initContainers:
        - name: install-boot-unit
          args: [install-boot-unit]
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
            - name: run
              mountPath: /run/podfence
      containers:
        - name: agent
          args: [agent]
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
            - name: PODFENCE_DAEMON_SET
              value: podfence/podfence
            - name: PODFENCE_STATE_DIR
              value: "/var/lib/kubelet/plugins/podfence"
            - name: PODFENCE_MEMORY_LIMIT
              valueFrom:
                resourceFieldRef:
                  resource: limits.memory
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
          ports:
            - name: health
              containerPort: 20244
              protocol: TCP
            - name: metrics
              containerPort: 20245
              protocol: TCP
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
            - name: cni-results
              mountPath: "/var/lib/cni/results"
              readOnly: true
            - name: cri-dockerd-results
              mountPath: "/var/lib/cni/cache/results"
              readOnly: true
            - name: state
              mountPath: "/var/lib/kubelet/plugins/podfence"
      volumes:
        - name: run
          emptyDir:
            medium: Memory
            sizeLimit: 1Mi
        - name: cni-results
          hostPath:
            path: "/var/lib/cni/results"
            type: DirectoryOrCreate
        - name: cri-dockerd-results
          hostPath:
            path: "/var/lib/cni/cache/results"
            type: DirectoryOrCreate
        - name: state
          hostPath:
            path: "/var/lib/kubelet/plugins/podfence"
            type: DirectoryOrCreate
        - name: etc
          hostPath:
            path: /etc
            type: Directory
