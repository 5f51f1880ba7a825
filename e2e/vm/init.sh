#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It runs its share of the tests that /tests lists, and reports on the
# second serial port. The first is the kernel's. When this ends for any reason, so does qemu.
set -eu
export PATH=/usr/bin
/usr/bin/busybox --install -s /usr/bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
ln -s /proc/self/fd/0 /dev/stdin
exec </dev/null >/dev/ttyS1 2>&1
stty -F /dev/ttyS1 -opost

uname -srv
# kube-proxy sets the timeouts of conntrack before anything has made the kernel load it.
/usr/bin/modprobe -a br_netfilter nf_conntrack
for list in /tests/*.list; do
  awk "NR % ${VMS:?} == ${VM:?} - 1" "$list" |
    xargs -r "${list%.list}" --test-threads=1 --color=never --no-capture --exact || true
done
# Setting the port waits until all has been sent.
stty -F /dev/ttyS1 opost
reboot -f
