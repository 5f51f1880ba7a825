# A server, and two clients on the other node. The policy admits only `friend`.
apiVersion: v1
kind: Namespace
metadata:
  name: podfence-test
---
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: podfence-test, name: workload}
---
apiVersion: v1
kind: Pod
metadata: {namespace: podfence-test, name: server, labels: {role: server}}
spec:
  serviceAccountName: workload
  nodeName: podfence-worker
  terminationGracePeriodSeconds: 0
  containers:
    - name: main
      image: busybox:1.37
      command: [httpd, -f, -p, "8080", -h, /etc]
---
apiVersion: v1
kind: Pod
metadata: {namespace: podfence-test, name: friend, labels: {role: friend}}
spec:
  serviceAccountName: workload
  nodeName: podfence-control-plane
  terminationGracePeriodSeconds: 0
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "3600"]
---
apiVersion: v1
kind: Pod
metadata: {namespace: podfence-test, name: stranger}
spec:
  serviceAccountName: workload
  nodeName: podfence-control-plane
  terminationGracePeriodSeconds: 0
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, "3600"]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: podfence-test, name: friends-only}
spec:
  podSelector: {matchLabels: {role: server}}
  ingress:
    - from:
        - podSelector: {matchLabels: {role: friend}}
