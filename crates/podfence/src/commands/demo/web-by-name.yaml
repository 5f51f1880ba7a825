apiVersion: policy.networking.k8s.io/v1beta1
kind: ClusterNetworkPolicy
metadata: {name: web-by-name}
spec:
  tier: Admin
  priority: 10
  subject: {pods: {podSelector: {matchLabels: {app: web}}}}
  egress:
    - {action: Pass, to: [{namespaces: {}}]}
    - {action: Accept, to: [{domainNames: [api.example.com]}]}
    - {action: Deny, to: [{networks: [0.0.0.0/0, "::/0"]}]}
