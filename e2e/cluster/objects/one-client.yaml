apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: servers-admit-one-client}
spec:
  podSelector: {matchLabels: {role: server}}
  ingress: [from: [ipBlock: {cidr: 172.30.0.201/32}, ipBlock: {cidr: "fd00:30::201/128"}]]
