# No pod reaches the cloud's metadata service, whatever its NetworkPolicies say.
# Pods on the host's network are not covered. If pods need another address in this range, such as a
# node-local DNS cache, put an Accept rule for it first.
apiVersion: policy.networking.k8s.io/v1beta1
kind: ClusterNetworkPolicy
metadata:
  name: block-cloud-metadata
spec:
  tier: Admin
  priority: 0
  subject:
    namespaces: {}
  egress:
    - name: metadata
      action: Deny
      to:
        - networks: [169.254.0.0/16, "fd00:ec2::254/128"]
