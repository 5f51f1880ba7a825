#!/bin/busybox sh
# shellcheck shell=dash
# The guest's `etcd` and `kube-apiserver`. Debian has no API server, so servers.sh runs both outside the guest.
# This hands it the API server's files and flags, and relays the port.
set -eu
export PATH=/usr/bin:/bin:/busybox
[ "$1" != --data-dir=etcd ] || exec sleep inf

printf '%s\n' "$@" >flags
tar -c flags server.crt server.key tokens.csv | socat -u STDIN UNIX:/run/start
exec socat TCP-LISTEN:6443,fork,reuseaddr,nodelay,backlog=64 UNIX:/run/api
