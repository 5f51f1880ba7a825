#!/usr/bin/env bash
# Starts the cluster, and runs a command beside its control plane: hub.sh COMMAND...
# run.sh starts this in new namespaces, where the network has no link to the machine's own.
set -euo pipefail
if (($$ != 1)) || [[ ! ${CGROUPS-} ]]; then
  echo "Run e2e/cluster/run.sh instead." >&2
  exit 1
fi
source e2e/cluster/cgroups.sh
source e2e/cluster/confine.sh
source e2e/cluster/control-plane.sh
source e2e/cluster/network.sh
source e2e/cluster/nodes.sh
source e2e/cluster/within.sh

export STATE=$OUT/state
export LC_ALL=C HOME=$STATE TMPDIR=$STATE KUBECONFIG=$STATE/admin.conf
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY XDG_{CACHE,CONFIG,DATA}_HOME

join_cgroup hub
protect_files
protect_sysctls
mkdir -p "$STATE"
fresh_folders /run "$STATE"
trap 'kubectl get pods,events -A -o wide --request-timeout 5s &>"$OUT/logs/objects.log" || true' EXIT

wire_hub
start_control_plane
start_nodes
echo "The cluster is up after $SECONDS s."
# Without this variable the tests touch no cluster. Their `podfence` is the image's.
E2E_CLUSTER=$STATE PATH=$OUT/unpacked/usr/local/bin:$PATH "$@"
