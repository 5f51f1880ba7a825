# No policy selects a pod in `free`. In `fenced` all is denied, but port 7001 to pods with a label.
apiVersion: v1
kind: Namespace
metadata: {name: free}
---
apiVersion: v1
kind: Namespace
metadata: {name: fenced}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-all, namespace: fenced}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: one-port, namespace: fenced}
spec:
  podSelector: {matchLabels: {role: allowed}}
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock: {cidr: 172.30.0.201/32}
        - ipBlock: {cidr: "fd00:30::201/128"}
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: free}}
      ports: [{port: 7001, protocol: UDP}, {port: 7001, protocol: TCP}]
