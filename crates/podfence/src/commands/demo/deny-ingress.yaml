apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: shop, name: deny-ingress}
spec:
  podSelector: {}
  policyTypes: [Ingress]
