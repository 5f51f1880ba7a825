#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It runs the tests that /modules and /word choose, and reports on the PCI
# serial port. When this ends for any reason, so does qemu.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin:/busybox E2E_PODFENCE=/usr/bin/podfence E2E_SEEDS=1
/bin/busybox mkdir /busybox
/bin/busybox --install -s /busybox
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
ln -s /proc/self/fd/0 /dev/stdin
exec </dev/null >/dev/ttyS0 2>&1
stty -F /dev/ttyS0 -opost

uname -srvm
/sbin/modprobe -a br_netfilter virtio_mmio virtio_net
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
# The tests' namespaces have no link to this one, so relay.sh comes here through files.
socat UNIX-LISTEN:/run/start,fork TCP:10.0.2.100:1 &
socat UNIX-LISTEN:/run/api,fork,backlog=64 TCP:10.0.2.2:6443,nodelay 2>/dev/null &
/e2e --list --format terse | sed -n 's/: test$//p' | grep -E "$(cat /modules)" | grep -F "$(cat /word)" |
  xargs -r /e2e --test-threads=1 --color=never --no-capture --exact || true
# Setting the port waits until all has been sent.
stty -F /dev/ttyS0 opost
reboot -f
