# Namespaces with different `tenant` labels cannot talk, whatever their NetworkPolicies say. All other
# traffic is left to those. Each tenant needs one policy, and must not be able to label namespaces.
# Both directions are denied, because the sender's node knows a new pod before any other node does.
# A NodePort on another node hides the pods at both ends, so deny egress to nodes if tenants have any.
apiVersion: policy.networking.k8s.io/v1alpha2
kind: ClusterNetworkPolicy
metadata:
  name: tenant-blue
spec:
  tier: Admin
  priority: 100
  subject:
    namespaces:
      matchLabels: {tenant: blue}
  ingress:
    - name: other-tenants
      action: Deny
      from: &others-blue
        - namespaces:
            matchExpressions:
              - {key: tenant, operator: Exists}
              - {key: tenant, operator: NotIn, values: [blue]}
  egress:
    - name: other-tenants
      action: Deny
      to: *others-blue
---
apiVersion: policy.networking.k8s.io/v1alpha2
kind: ClusterNetworkPolicy
metadata:
  name: tenant-green
spec:
  tier: Admin
  priority: 101
  subject:
    namespaces:
      matchLabels: {tenant: green}
  ingress:
    - name: other-tenants
      action: Deny
      from: &others-green
        - namespaces:
            matchExpressions:
              - {key: tenant, operator: Exists}
              - {key: tenant, operator: NotIn, values: [green]}
  egress:
    - name: other-tenants
      action: Deny
      to: *others-green
