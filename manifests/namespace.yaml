apiVersion: v1
kind: Namespace
metadata:
  name: podfence
  labels:
    # Only this level admits hostNetwork and NET_ADMIN. The labels outrank a cluster's default.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
