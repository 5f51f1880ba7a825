# No policy selects a pod in `open`. In `restricted` all is denied, but port 7001 to pods with a label.
apiVersion: v1
kind: Namespace
metadata: {name: open}
---
apiVersion: v1
kind: Namespace
metadata: {name: restricted}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-all, namespace: restricted}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: one-port, namespace: restricted}
spec:
  podSelector: {matchLabels: {role: allowed}}
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock: {cidr: 172.30.0.201/32}
        - ipBlock: {cidr: "fd00:30::201/128"}
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: open}}
      ports: [{port: 7001, protocol: UDP}, {port: 7001, protocol: TCP}]
