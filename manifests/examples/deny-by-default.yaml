# Outside kube-system, a pod that no NetworkPolicy selects reaches nothing, and no pod reaches it.
# A NetworkPolicy replaces this default in the directions that it names. An ingress rule can name
# only pods, so nodes and outside hosts still get in.
apiVersion: policy.networking.k8s.io/v1beta1
kind: ClusterNetworkPolicy
metadata:
  name: deny-by-default
spec:
  tier: Baseline
  priority: 1000
  subject:
    namespaces:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
  ingress:
    - name: all-pods
      action: Deny
      from:
        - namespaces: {}
  egress:
    - name: everything
      action: Deny
      to:
        - networks: [0.0.0.0/0, "::/0"]
