#!/bin/busybox sh
# shellcheck shell=dash
# The initramfs's first process. It mounts the disk, and hands over to systemd.
set -eu
export PATH=/usr/bin
/usr/bin/busybox --install -s /usr/bin
mount -t devtmpfs dev /dev
/usr/bin/modprobe -a virtio_pci virtio_blk crc32c_generic ext4
mount -t ext4 /dev/vda /tmp
exec switch_root /tmp /usr/lib/systemd/systemd
