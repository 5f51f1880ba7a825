# shellcheck shell=bash
# Sourced by the kind and k3s scripts, which define `kube` as kubectl for their cluster.

# Applies the manifests with another tag, and returns once every node enforces: deploy IMAGE
# Under the version's tag, a node that lacks a new build would go on running the old one.
deploy() {
  sed "s|localhost/podfence:[^\"]*|$1|" manifests/install.yaml | kube apply -f -
  kube -n podfence rollout status daemonset/podfence --timeout=5m
  kube -n podfence exec daemonset/podfence -- podfence doctor
}
