apiVersion: v1
kind: Node
metadata: {name: node-1}
spec: {podCIDRs: [10.42.0.0/24, "fd00:42::/64"]}
status:
  addresses:
    - {type: InternalIP, address: 192.168.1.10}
---
apiVersion: policy.networking.k8s.io/v1beta1
kind: ClusterNetworkPolicy
metadata: {name: platform}
spec:
  tier: Admin
  priority: 10
  subject: {namespaces: {}}
  egress:
    - name: dns
      action: Accept
      to:
        - pods:
            namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
            podSelector: {matchLabels: {k8s-app: kube-dns}}
      protocols:
        - udp: {destinationPort: {number: 53}}
        - tcp: {destinationPort: {number: 53}}
    - name: link-local
      action: Deny
      to:
        - networks: [169.254.0.0/16]
