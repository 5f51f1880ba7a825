#!/usr/bin/env bash
# Shows on kind that a policy does nothing without podfence, holds with it, and ends with it.
# The control matters: a stock kindnet would pass the deny test with no agent at all.
set -euo pipefail
# shellcheck source=manifests/tools.sh
source "$(dirname "$0")/../tools.sh"

kube() { kubectl --context kind-podfence "$@"; }

# Fails unless a client finds the server open or closed. A failed `exec` is neither.
expect() {
  local found
  found=$(kube -n podfence-test exec "$1" -- \
    sh -c "wget -q -T 3 -O /dev/null http://$server:8080/hostname && echo open || echo closed")
  echo "$1 finds the server $found, and should find it $2"
  [[ $found == "$2" ]]
}

uninstall() {
  kube apply -f manifests/uninstall.yaml
  kube -n podfence rollout status daemonset/podfence --timeout=5m
  kube delete -f manifests/uninstall.yaml
}

manifests/kind/up.sh --no-agent
installed=$(kube -n podfence get daemonset podfence --ignore-not-found -o name)
[[ -z $installed ]] || uninstall
kube apply -f manifests/kind/workload.yaml
kube -n podfence-test wait pods --all --for=condition=Ready --timeout=5m
server=$(kube -n podfence-test get pod server -o 'jsonpath={.status.podIP}')

echo "Without the agent"
# Gives any other enforcer the time to act.
sleep 15
expect friend open
expect stranger open

echo "With the agent"
manifests/kind/up.sh
expect friend open
expect stranger closed

echo "After the uninstall"
uninstall
expect friend open
expect stranger open
kube delete -f manifests/kind/workload.yaml
