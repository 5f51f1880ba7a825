# Installs podfence through k3s's Helm controller. On every server:
#   this file                          -> /var/lib/rancher/k3s/server/manifests/podfence.yaml
#   `helm package manifests/chart`     -> /var/lib/rancher/k3s/server/static/charts/
# On every node:
#   `just image-archive`               -> /var/lib/rancher/k3s/agent/images/
apiVersion: v1
kind: Namespace
metadata:
  name: podfence
  labels:
    # Only this level admits hostNetwork and NET_ADMIN. The labels outrank a cluster's default.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
---
apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata:
  name: podfence
  namespace: kube-system
spec:
  chart: https://%{KUBERNETES_API}%/static/charts/podfence-0.1.0.tgz
  targetNamespace: podfence
  # The default answers a failed upgrade by uninstalling, which would remove every node's rules.
  failurePolicy: abort
  # These keep what the users of k3s's own controller can see.
  valuesContent: |-
    denyAction: reject
    allowPing: true
    allowMulticast: true
    allowNodePorts: true
