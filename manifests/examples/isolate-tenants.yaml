# Namespaces with different `tenant` labels cannot talk, whatever their NetworkPolicies say. All other
# traffic is left to those. Each tenant needs one policy, and must not be able to label namespaces.
# Both directions are denied, because the sender's node knows a new pod before any other node does.
# The last policy closes the way through NodePorts, and serves all tenants.
apiVersion: policy.networking.k8s.io/v1beta1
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
apiVersion: policy.networking.k8s.io/v1beta1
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
---
# A NodePort on another node hides the pods at both ends: the sender's node sees a node, and so does the
# receiver's after masquerading. A node answers on addresses that its Node does not list, such as that of
# its pod bridge, so the ports are denied on every address but a pod's.
# Keep the range equal to the API server's --service-node-port-range. The priority is the last, so that
# the Pass skips no other Admin rule, and any Admin Accept can make an exception.
apiVersion: policy.networking.k8s.io/v1beta1
kind: ClusterNetworkPolicy
metadata:
  name: tenants-node-ports
spec:
  tier: Admin
  priority: 1000
  subject:
    namespaces:
      matchExpressions:
        - {key: tenant, operator: Exists}
  egress:
    - name: pods
      action: Pass
      to:
        - namespaces: {}
      protocols: &node-ports
        - tcp: {destinationPort: {range: {start: 30000, end: 32767}}}
        - udp: {destinationPort: {range: {start: 30000, end: 32767}}}
        - sctp: {destinationPort: {range: {start: 30000, end: 32767}}}
    - name: node-ports
      action: Deny
      to:
        - networks: [0.0.0.0/0, "::/0"]
      protocols: *node-ports
