#!/usr/bin/env bash
# On a k3s server: builds the image, loads it into this node, and installs podfence.
set -euo pipefail
# shellcheck source=manifests/tools.sh
source "$(dirname "$0")/../tools.sh"
# shellcheck source=manifests/deploy.sh
source manifests/deploy.sh

readonly ARCHIVE=target/podfence-image.tar IMAGES=/var/lib/rancher/k3s/agent/images

# The full path, because sudo's PATH may lack /usr/local/bin.
if ! k3s=$(command -v k3s); then
  echo "There is no k3s here. Run this on a k3s server, or see docs/install-k3s.md." >&2
  exit 1
fi
kube() { as_root "$k3s" kubectl --kubeconfig /etc/rancher/k3s/k3s.yaml "$@"; }
nodes=$(kube get nodes -o name | wc -l)
runtimes=$(kube get nodes -o 'jsonpath={.items[*].status.nodeInfo.containerRuntimeVersion}')

image=$(image_of_checkout)
manifests/image.sh --archive "$ARCHIVE"
if [[ $runtimes == *docker://* && $runtimes != *containerd://* ]]; then
  as_root docker load --input "$ARCHIVE"
else
  # k3s imports this folder at each start. No registry could replace the image if it were lost.
  as_root install -D -m 644 "$ARCHIVE" "$IMAGES/podfence-image.tar"
  as_root "$k3s" ctr -n k8s.io images import "$ARCHIVE"
fi

if ((nodes > 1)); then
  echo "Each other node needs $ARCHIVE loaded, as docs/install-k3s.md shows. The rollout waits for them." >&2
fi
deploy "$image"
echo "podfence enforces. To turn off k3s's own controller, see docs/migration.md."
