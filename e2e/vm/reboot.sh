#!/usr/bin/env bash
# Boots a node under systemd in qemu several times, with one disk, and checks what its pods can send.
# See docs/vm-tests.md.
set -euo pipefail
# shellcheck source=e2e/setup.sh
source "$(dirname "$0")/../setup.sh"
source e2e/vm/tools.sh
source e2e/vm/image.sh

readonly OUT=$PWD/target/vm-reboot LIMIT=${E2E_VM_SECONDS:-900}
# The functions of reboot/steps.sh. Each has a boot of its own.
readonly STEPS=(without_the_unit with_the_unit with_k3s after_k3s_uninstall)

add_systemd() {
  local target
  add_program /lib/systemd/systemd usr/lib/systemd/systemd
  add_program "$(command -v systemctl)" usr/bin/systemctl
  for target in sysinit basic multi-user; do
    install -D -m 644 {,"$root/usr"}"/lib/systemd/system/$target.target"
  done
  install -m 644 e2e/vm/reboot/*.service "$root/usr/lib/systemd/system/"
  mkdir -p "$root"/etc/systemd/system/multi-user.target.wants
  ln -s /usr/lib/systemd/system/{kubelet,nftables,steps}.service "$root/etc/systemd/system/multi-user.target.wants/"
  echo ID=test >"$root/etc/os-release"
  echo 0123456789abcdef0123456789abcdef >"$root/etc/machine-id"
}

make_disk() {
  local root=$OUT/root name
  add_folders
  add_systemd
  add_modules
  for name in ip nft; do
    add_program "$(command -v "$name")" "usr/bin/$name"
  done
  add_program "$UNPACKED/bin/kmod" usr/bin/modprobe
  add_program "$UNPACKED/bin/busybox" usr/bin/busybox
  for name in $("$UNPACKED/bin/busybox" --list); do
    [[ -e $root/usr/bin/$name ]] || ln -s busybox "$root/usr/bin/$name"
  done
  add_program "$1" usr/bin/podfence
  strip "$root/usr/bin/podfence"
  install -D -t "$root/test" e2e/vm/reboot/*.{sh,yaml}
  mke2fs -q -t ext4 -d "$root" "$OUT/disk" 1G >/dev/null
}

# It holds only what mounts the disk.
make_initramfs() {
  local root=$OUT/initramfs-root module
  add_folders
  add_program "$UNPACKED/bin/busybox" usr/bin/busybox
  add_program "$UNPACKED/bin/kmod" usr/bin/modprobe
  for module in 'drivers/virtio' 'drivers/block/virtio_blk.ko' fs/{ext4,jbd2,mbcache.ko} crypto/crc32c_generic.ko lib/crc16.ko; do
    (cd "$UNPACKED" && cp -r --parents lib/modules/*/{modules.*,"kernel/$module"} "$root/usr")
  done
  index_modules
  install e2e/vm/reboot/init.sh "$root/init"
  archive >"$OUT/initramfs"
}

# The guest's clock is the real one. One that skips idle time would run on while the disk is read.
boot() {
  emulate "$LIMIT" -m 1G -initrd "$OUT/initramfs" -drive "file=$OUT/disk,format=raw,if=virtio" \
    -append "$KERNEL_OPTIONS systemd.unit=multi-user.target systemd.default_standard_output=tty systemd.setenv=STEP=$1" \
    -serial "file:$OUT/kernel-$1.log" -serial stdio </dev/null | tee "$OUT/$1.log"
}

need_rust
need_packages ip:iproute2 nft:nftables mke2fs:e2fsprogs strip:binutils systemctl:systemd
need_vm_tools

lock_folder "$OUT"
# With a test target it shares the build of e2e/test.sh.
program=$(cargo build --locked --workspace --bins --test vm --message-format json-render-diagnostics |
  sed -n 's/.*"executable":"\([^"]*\/podfence\)".*/\1/p')
rm -rf "$OUT"/{root,initramfs-root,disk,*.log}
make_disk "$program"
make_initramfs

SECONDS=0
for step in "${STEPS[@]}"; do
  if ! boot "$step" || ! grep -q "^passed: $step" "$OUT/$step.log"; then
    echo "The boot $step failed. The logs are in $OUT." >&2
    exit 1
  fi
done
rm -r "$OUT"/{root,initramfs-root,initramfs,disk}
echo "Linux $(kernel_release), $(systemctl --version | sed -n 1p): all ${#STEPS[@]} boots passed in $SECONDS s."
