apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: shop, name: db-no-egress}
spec:
  podSelector: {matchLabels: {app: db}}
  policyTypes: [Egress]
