apiVersion: v1
kind: Node
metadata: {name: node}
spec: {podCIDRs: [10.42.0.0/24, "fd00:42::/64"]}
---
apiVersion: v1
kind: Pod
metadata: {name: sender}
spec: {nodeName: node}
status: {podIPs: [{ip: 10.42.0.2}, {ip: "fd00:42::2"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: neighbour}
spec: {nodeName: node}
status: {podIPs: [{ip: 10.42.0.3}, {ip: "fd00:42::3"}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-outwards}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to: [{ipBlock: {cidr: 192.0.2.0/24}}, {ipBlock: {cidr: "2001:db8::/64"}}]
