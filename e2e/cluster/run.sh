#!/usr/bin/env bash
# Builds the image and tests it, with the shipped manifests, on a real cluster of two nodes.
# IMAGE_ARCHIVE names a ready image to test instead, and OPTIMIZE=true builds it as a release does.
# See docs/cluster-tests.md.
set -euo pipefail
if ((EUID != 0)); then
  echo "The cluster tests need root, for kubelet and containerd: sudo -E env \"PATH=\$PATH\" $0" >&2
  exit 1
fi
IMAGE_ARCHIVE=${IMAGE_ARCHIVE:+$(realpath -e "$IMAGE_ARCHIVE")}
# shellcheck source=e2e/setup.sh
source "$(dirname "$0")/../setup.sh"
source e2e/cluster/cgroups.sh
source e2e/cluster/check.sh
source e2e/cluster/machine.sh
source e2e/cluster/tests/image.sh
source e2e/cluster/tools.sh

OUT=$PWD/target/cluster
VERSION=$(podfence_version)
IMAGE=localhost/podfence:$VERSION
CGROUP_NAME=podfence-cluster-$$
CGROUPS=$(parent_cgroups | sed "s|\$|/$CGROUP_NAME|")
OPTIMIZE=${OPTIMIZE:-false}
export OUT VERSION IMAGE IMAGE_ARCHIVE CGROUPS OPTIMIZE

# Runs a script as PID 1 of new namespaces, so that all it starts ends with it: apart SECONDS SCRIPT...
apart() {
  local status=0
  setpriv --pdeathsig KILL timeout --signal KILL --foreground "$1" \
    setpriv --pdeathsig KILL unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc "${@:2}" 9>&- &
  child=$!
  wait "$child" || status=$?
  child=
  return "$status"
}

finish() {
  local status=$? passed failed
  trap '' INT TERM HUP
  if [[ ${child-} ]]; then
    kill -KILL "$child" || true
    wait "$child" || true
  fi 2>/dev/null
  within 30 remove_cgroups || true
  if ((status != 0)); then
    echo "FAILED the run ended early, with status $status" | tee -a "$OUT/results"
  fi
  check the_machine_is_as_it_was
  passed=$(grep -c ^ok "$OUT/results") || true
  failed=$(grep -c ^FAILED "$OUT/results") || true
  ((failed == 0)) || echo "The logs are in $OUT/logs."
  echo "$passed passed, $failed failed"
  exit $((failed > 0))
}

need_cluster_tools
need_rust
[[ $IMAGE_ARCHIVE ]] || cargo fetch --locked

mkdir -p "$OUT"
exec 9>"$OUT/lock"
flock --nonblock 9 || {
  echo "Another run is using $OUT." >&2
  exit 1
}
rm -rf "$OUT/logs" "$OUT/results"
mkdir "$OUT/logs"
machine_state >"$OUT/logs/machine-before"
trap finish EXIT
trap 'exit 130' INT TERM HUP

if [[ ! $IMAGE_ARCHIVE ]]; then
  apart 3600 e2e/cluster/images.sh podfence
  IMAGE_ARCHIVE=$OUT/podfence.tar
fi
check the_image_is_one_small_static_file
rustc --edition 2024 --deny warnings -C target-feature=+crt-static -C strip=symbols -o "$OUT/talk" e2e/cluster/talk.rs
apart 120 e2e/cluster/images.sh busybox >"$OUT/logs/busybox.log"
make_cgroups
apart 1200 e2e/cluster/hub.sh
