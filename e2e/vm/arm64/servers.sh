#!/usr/bin/env bash
# Runs this machine's etcd and kube-apiserver for the guest. qemu starts it with relay.sh's archive as input.
set -euo pipefail
unset LD_LIBRARY_PATH
rm -rf "${OUT:?}/servers"
mkdir "$OUT/servers"
cd "$OUT/servers"
exec >"$OUT/servers.log" 2>&1
tar -x
mapfile -t flags <flags
etcd --data-dir=etcd --unsafe-no-fsync </dev/null &
exec kube-apiserver "${flags[@]}" </dev/null
