# A stranger is stopped by the server's ingress, and a friend at port 8081 by its own egress.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: servers-admit-friends}
spec:
  podSelector: {matchLabels: {role: server}}
  ingress: [from: [podSelector: {matchLabels: {role: friend}}]]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: friends-reach-one-port}
spec:
  podSelector: {matchLabels: {role: friend}}
  policyTypes: [Egress]
  egress:
    - to: [podSelector: {matchLabels: {role: server}}]
      ports: [port: 8080]
