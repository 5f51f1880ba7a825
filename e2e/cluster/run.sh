#!/usr/bin/env bash
# Builds the image, starts a real cluster of two nodes, and runs the tests of e2e/tests/cluster on it,
# or those whose names contain one of the words: run.sh [WORD...]
# With --no-run it only builds the image. IMAGE_ARCHIVE names a ready image to test instead, and OPTIMIZE=true
# builds it as a release does. See docs/cluster-tests.md.
set -euo pipefail
if ((EUID != 0)); then
  echo "The cluster tests need root, for kubelet and containerd: sudo -E env \"PATH=\$PATH\" $0" >&2
  exit 1
fi
IMAGE_ARCHIVE=${IMAGE_ARCHIVE:+$(realpath -e "$IMAGE_ARCHIVE")}
# shellcheck source=e2e/setup.sh
source "$(dirname "$0")/../setup.sh"
source e2e/cluster/cgroups.sh
source e2e/cluster/machine.sh
source e2e/cluster/tools.sh
source e2e/cluster/within.sh

OUT=$PWD/target/cluster
CGROUP_NAME=podfence-cluster-$SRANDOM
CGROUPS=$(parent_cgroups | sed "s|\$|/$CGROUP_NAME|")
OPTIMIZE=${OPTIMIZE:-false}
export OUT IMAGE_ARCHIVE CGROUPS OPTIMIZE

# Runs a script as PID 1 of new namespaces, so that all it starts ends with it: apart SECONDS SCRIPT...
apart() {
  local status=0
  setpriv --pdeathsig KILL timeout --verbose --signal KILL --foreground "$1" \
    setpriv --pdeathsig KILL unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc "${@:2}" 9>&- &
  child=$!
  wait "$child" || status=$?
  child=
  return "$status"
}

# Prints the path of the tests' program. With --workspace it shares the build of e2e/test.sh.
build_tests() {
  cargo test --locked --workspace --test cluster --no-run --message-format json-render-diagnostics |
    jq -r 'select(.executable and (.target.src_path | endswith("/e2e/tests/cluster/main.rs"))).executable'
}

unpack_image() {
  local layer
  rm -rf "$OUT/unpacked"
  mkdir "$OUT/unpacked"
  for layer in $(tar -xOf "$IMAGE_ARCHIVE" manifest.json | jq -r '.[0].Layers[]'); do
    tar -xOf "$IMAGE_ARCHIVE" "$layer" | tar -xC "$OUT/unpacked"
  done
}

# It prints nothing after a run that passes, whose last line is thus the tests' result.
finish() {
  local status=$?
  trap '' INT TERM HUP
  if [[ ${child-} ]]; then
    kill -KILL "$child" || true
    wait "$child" || true
  fi 2>/dev/null
  within 30 remove_cgroups || status=1
  check_machine_is_unchanged "$OUT/logs/machine-before" || status=1
  ((status == 0)) || echo "The cluster tests failed with status $status. The logs are in $OUT/logs." >&2
  exit "$status"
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
if [[ ${1-} == --no-run ]]; then
  apart 3600 e2e/cluster/images.sh podfence
  exit
fi
tests=$(build_tests)
listed=$("$tests" --list --format terse "$@")
if [[ ! $listed ]]; then
  echo "No cluster test has \"$*\" in its name." >&2
  exit 1
fi

rm -rf "$OUT/logs"
mkdir "$OUT/logs"
machine_state >"$OUT/logs/machine-before"
trap finish EXIT
trap 'exit 130' INT TERM HUP

if [[ ! $IMAGE_ARCHIVE ]]; then
  apart 3600 e2e/cluster/images.sh podfence
  IMAGE_ARCHIVE=$OUT/podfence.tar
fi
unpack_image
rustc --edition 2024 --deny warnings -C target-feature=+crt-static -C strip=symbols -o "$OUT/talk" e2e/cluster/talk.rs
# glibc warns that a static program's resolver needs its shared libraries. From 2.34 on, DNS needs none.
cc -static -Wall -Werror -o "$OUT/connect-glibc" e2e/cluster/connect.c
musl-gcc -static -Wall -Werror -o "$OUT/connect-musl" e2e/cluster/connect.c
apart 120 e2e/cluster/images.sh busybox >"$OUT/logs/busybox.log"
make_cgroups
apart "${E2E_CLUSTER_SECONDS:-1800}" e2e/cluster/hub.sh "$tests" --test-threads 1 --show-output "$@"
