# Pods in a namespace with the label `egress: by-name` reach only these names outside the cluster,
# whatever their NetworkPolicies say. Traffic to other pods is left to those.
# The private ranges come before the names, because whoever controls a name chooses its address.
# They usually hold the nodes and the API server too: if pods need those, put an Accept rule first.
apiVersion: policy.networking.k8s.io/v1beta1
kind: ClusterNetworkPolicy
metadata:
  name: allow-domains
spec:
  tier: Admin
  priority: 200
  subject:
    namespaces:
      matchLabels: {egress: by-name}
  egress:
    - name: dns
      action: Accept
      to:
        - pods:
            namespaceSelector:
              matchLabels: {kubernetes.io/metadata.name: kube-system}
            podSelector:
              matchLabels: {k8s-app: kube-dns}
      protocols:
        - udp: {destinationPort: {number: 53}}
        - tcp: {destinationPort: {number: 53}}
    - name: pods
      action: Pass
      to:
        - namespaces: {}
    - name: private-and-metadata
      action: Deny
      to:
        - networks: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, 169.254.0.0/16]
        - networks: ["fc00::/7", "fe80::/10"]
    - name: names
      action: Accept
      to:
        - domainNames:
            - api.example.com
            - "*.cdn.example.com"
      protocols:
        - tcp: {destinationPort: {number: 443}}
    - name: everything-else
      action: Deny
      to:
        - networks: [0.0.0.0/0, "::/0"]
