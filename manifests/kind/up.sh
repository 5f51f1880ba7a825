#!/usr/bin/env bash
# Makes the kind cluster `podfence` if there is none, then builds, loads and installs podfence.
# With --no-agent it stops at a cluster in which nothing enforces policy.
set -euo pipefail
# shellcheck source=manifests/tools.sh
source "$(dirname "$0")/../tools.sh"
# shellcheck source=manifests/deploy.sh
source manifests/deploy.sh

# kindnet has enforced policy itself since kind 0.24, with no switch. This image predates that.
readonly KINDNET_WITHOUT_POLICY=kindest/kindnetd:v20230809-80a64d96
readonly KINDNET_TABLE='inet kindnet-network-policies'

if [[ $* != '' && $* != --no-agent ]]; then
  echo "Usage: $0 [--no-agent]" >&2
  exit 2
fi
ENGINE=$(engine_among docker podman)
export ENGINE KIND_EXPERIMENTAL_PROVIDER=$ENGINE
need_kind
need_kubectl
kube() { kubectl --context kind-podfence "$@"; }

if ! kind get clusters | grep -x podfence >/dev/null; then
  kind create cluster --name podfence --config manifests/kind/cluster.yaml --wait 5m
fi

kube -n kube-system set image daemonset/kindnet "kindnet-cni=$KINDNET_WITHOUT_POLICY"
kube -n kube-system rollout status daemonset/kindnet --timeout=5m
nodes=$(kind get nodes --name podfence)
for node in $nodes; do
  # Adding the table first lets the deletion succeed where kindnet left none.
  "$ENGINE" exec "$node" nft "add table $KINDNET_TABLE; delete table $KINDNET_TABLE"
done
[[ $* != --no-agent ]] || exit 0

image=$(image_of_checkout)
manifests/image.sh --archive target/podfence-image.tar
kind load image-archive --name podfence target/podfence-image.tar
deploy "$image"
