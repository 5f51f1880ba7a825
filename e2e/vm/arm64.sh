#!/usr/bin/env bash
# Builds for arm64, and runs the packet tests, or those whose names contain a word, on Linux 6.1 under qemu.
# See docs/vm-tests.md.
set -euo pipefail
# shellcheck source=e2e/setup.sh
source "$(dirname "$0")/../setup.sh"
source e2e/vm/tools.sh
source e2e/vm/arm64/tools.sh

readonly WORD=${1-} OUT=$PWD/target/vm-arm64 LIMIT=${E2E_VM_SECONDS:-3600}
readonly USUAL='conntrack|domains::names|flows|packets|revocation'

with_host_libraries() { LD_LIBRARY_PATH=$HOST/usr/lib/x86_64-linux-gnu:$HOST/lib/x86_64-linux-gnu "$@"; }

# Prints the path of each program. They are static, as in the image.
build() {
  RUSTC=$HOST/usr/bin/rustc RUSTFLAGS='-C target-feature=+crt-static -C linker=aarch64-linux-gnu-gcc' \
    CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false CARGO_PROFILE_DEV_STRIP=true with_host_libraries \
    cargo build --locked --workspace --bin podfence --test e2e --target aarch64-unknown-linux-gnu --target-dir "$OUT/cargo" \
    --message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

make_initramfs() {
  local root=$OUT/root name
  rm -rf "$root"
  mkdir -p "$root"/{dev,etc,proc,run,sys,tmp,var/lib}
  (cd "$GUEST" && cp -a --parents {,usr/}{bin,sbin} usr/lib/aarch64* lib/{aarch64,ld-}* \
    lib/modules/*/{modules.*,kernel/{crypto,lib,net,drivers/{virtio,net/{{dummy,veth,virtio_net,net_failover}.ko,vxlan}}}} "$root")
  (with_host_libraries exec -a depmod "$HOST/bin/kmod" --basedir "$root" "$RELEASE")
  for name in ip{,6}tables{,-save,-restore}; do
    ln -s xtables-nft-multi "$root/usr/sbin/$name"
  done
  printf '%s\n' 'icmp 1' 'tcp 6' 'udp 17' 'ipv6-icmp 58' 'sctp 132' >"$root/etc/protocols"
  install "${E2E_PODFENCE:-$(grep '/podfence$' "$OUT/programs")}" "$root/usr/bin/podfence"
  install "$(grep '/deps/e2e-' "$OUT/programs")" "$root/e2e"
  install e2e/vm/arm64/init.sh "$root/init"
  install e2e/vm/arm64/relay.sh "$root/usr/bin/kube-apiserver"
  ln -s kube-apiserver "$root/usr/bin/etcd"
  echo "^(${E2E_VM_MODULES:-$USUAL})::" >"$root/modules"
  echo "$WORD" >"$root/word"
  # The tests read these where they were compiled.
  cp -r --parents "$PWD"/e2e/{crds,scenarios,tests/e2e/tables} "$PWD/manifests/examples" "$root"
  (cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$OUT/initramfs"
  rm -r "$root"
}

# The guest's network ends in this namespace, where only servers.sh listens. While the guest computes, its
# clock counts a nanosecond for each instruction. While it waits, as for those servers, the clock is the real one.
boot() {
  ip link set lo up
  LD_LIBRARY_PATH=$HOST/usr/lib/x86_64-linux-gnu timeout --foreground --kill-after 10 "$LIMIT" \
    nice "$HOST/usr/bin/qemu-system-aarch64" -machine virt -cpu cortex-a72 -accel tcg -icount shift=0 -m 2G \
    -nodefaults -no-user-config -no-reboot -display none -kernel "$GUEST/boot/vmlinuz-$RELEASE" \
    -initrd "$OUT/initramfs" -append "${KERNEL_OPTIONS/ttyS0/ttyAMA0}" \
    -netdev user,id=servers,guestfwd=tcp:10.0.2.100:1-cmd:e2e/vm/arm64/servers.sh -device virtio-net-device,netdev=servers \
    -serial "file:$OUT/kernel.log" -chardev stdio,id=tests -device pci-serial,chardev=tests </dev/null
}

need_rust
need_packages aarch64-linux-gnu-gcc:crossbuild-essential-arm64 cpio:cpio ip:iproute2 unshare:util-linux
need_servers
need_arm64_tools
RELEASE=$(basename "$GUEST"/lib/modules/*)

lock_folder "$OUT"
build >"$OUT/programs"
make_initramfs

SECONDS=0
export -f boot
export GUEST HOST KERNEL_OPTIONS LIMIT OUT RELEASE
# The servers end with the PID namespace.
isolated unshare --pid --kill-child bash -c boot | tee "$OUT/tests.log" ||
  echo "qemu ended with status $?. That is 124 after the limit of $LIMIT s."
rm -rf "$OUT"/{initramfs,servers}
echo "Linux $RELEASE: the run took $SECONDS s. The logs are in $OUT."
grep -q '^test result: ok\. [1-9]' "$OUT/tests.log"
