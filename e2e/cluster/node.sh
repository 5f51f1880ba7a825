#!/usr/bin/env bash
# PID 1 of a node, in namespaces of its own: node.sh NAME ADDRESSES
set -euo pipefail
source e2e/cluster/cgroups.sh
source e2e/cluster/confine.sh
source e2e/cluster/within.sh
name=$1 addresses=$2

hostname "$name"
mount_own_cgroups
fresh_folders /run /var/lib /var/log
own_etc
# No systemd runs. The init container only looks for this, and the tests run the unit's command.
mkdir -p /etc/systemd/system
touch /etc/systemd/system/kubelet.service
mount --bind /dev/null /dev/kmsg
mount --bind "$STATE/hosts" /etc/hosts
protect_sysctls
# kubelet insists on these values. It reads them from plain files, and the machine's stay as they are.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
mkdir -p /run/cni "$STATE/$name-static" /var/log/pods "$OUT/logs/$name-pods"
mount --bind "$OUT/logs/$name-pods" /var/log/pods
mount --make-rshared /

cp "$STATE/$name.conflist" /run/cni/
containerd --config e2e/cluster/config/containerd.toml &>"$OUT/logs/containerd-${name#node-}.log" &
within 60 ctr version
for archive in "$OUT/busybox.tar" "$IMAGE_ARCHIVE"; do
  ctr --namespace k8s.io images import "$archive"
done
kubelet --config e2e/cluster/config/kubelet.yaml --kubeconfig "$STATE/$name.conf" \
  --client-ca-file "$STATE/ca.crt" --node-ip "$addresses" --pod-manifest-path "$STATE/$name-static" &
wait
