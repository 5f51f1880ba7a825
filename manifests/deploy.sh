# shellcheck shell=bash
# Sourced by the kind and k3s scripts, which define `kube` as kubectl for their cluster.

# Applies the manifests and returns once every node enforces.
deploy() {
  local installed
  installed=$(kube -n podfence get daemonset podfence --ignore-not-found -o name)
  kube apply -f manifests/install.yaml
  # A rebuilt image keeps its tag, so only a restart brings it into use.
  if [[ $installed ]]; then
    kube -n podfence rollout restart daemonset/podfence
  fi
  kube -n podfence rollout status daemonset/podfence --timeout=5m
  kube -n podfence exec daemonset/podfence -- podfence doctor
}
