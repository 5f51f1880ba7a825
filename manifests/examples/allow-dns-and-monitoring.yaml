# Every pod may ask the cluster's DNS, and Prometheus may scrape every port named `metrics`.
# A connection needs both its ends, so each has a rule for the sender and one for the receiver.
apiVersion: policy.networking.k8s.io/v1beta1
kind: ClusterNetworkPolicy
metadata:
  name: allow-dns-and-monitoring
spec:
  tier: Admin
  priority: 10
  subject:
    namespaces: {}
  ingress:
    - name: scrapes
      action: Accept
      from:
        - pods:
            namespaceSelector:
              matchLabels: {kubernetes.io/metadata.name: monitoring}
            podSelector:
              matchLabels: {app.kubernetes.io/name: prometheus}
      protocols:
        - destinationNamedPort: metrics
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
---
apiVersion: policy.networking.k8s.io/v1beta1
kind: ClusterNetworkPolicy
metadata:
  name: dns-answers
spec:
  tier: Admin
  priority: 11
  subject:
    pods:
      namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: kube-system}
      podSelector:
        matchLabels: {k8s-app: kube-dns}
  ingress:
    - name: queries
      action: Accept
      from:
        - namespaces: {}
      protocols:
        - udp: {destinationPort: {number: 53}}
        - tcp: {destinationPort: {number: 53}}
---
apiVersion: policy.networking.k8s.io/v1beta1
kind: ClusterNetworkPolicy
metadata:
  name: prometheus-scrapes
spec:
  tier: Admin
  priority: 12
  subject:
    pods:
      namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
      podSelector:
        matchLabels: {app.kubernetes.io/name: prometheus}
  egress:
    - name: scrapes
      action: Accept
      to:
        - namespaces: {}
      protocols:
        - destinationNamedPort: metrics
