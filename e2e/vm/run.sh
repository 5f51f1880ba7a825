#!/usr/bin/env bash
# Runs the packet tests, or those whose names contain a word, on Linux 6.1 under qemu.
# See docs/vm-tests.md.
set -euo pipefail
# shellcheck source=e2e/setup.sh
source "$(dirname "$0")/../setup.sh"
source e2e/vm/tools.sh
source e2e/vm/image.sh

readonly WORD=${1-} OUT=$PWD/target/vm LIMIT=${E2E_VM_SECONDS:-5400} VMS=${E2E_VMS:-2}
readonly USUAL='audit|bindings|cluster_policies|conntrack|domains::(absence|first_packets|names|time|trust)|flows|meaning|multicast|neighbours|netlink|new_pods|no_agent|node|overlay|packets|pause|random|repair|revocation|scenarios|upgrade'

# Prints the path of each program.
build() {
  cargo build --locked --workspace --bins --test e2e --test vm --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

# Puts a test target into the guest, with the list of its tests to run: add_tests TARGET MODULES
add_tests() {
  local program root=$OUT/root
  program=$(grep "/deps/$1-" "$OUT/programs")
  add_program "$program" "tests/$1"
  "$program" --list --format terse | sed -En "s/^(($2)::.*): test$/\1/p" |
    awk -v word="$WORD" 'word == "" || index($0, word)' >"$root/tests/$1.list"
}

# With -icount the guest's clock counts a nanosecond for each instruction, and skips idle time. So no
# wait depends on the speed of the emulation. The kernel hands its variables on to the tests.
boot() {
  local variables="VM=$1 VMS=$VMS E2E_SEEDS=${E2E_SEEDS:-1} E2E_PODFENCE=/usr/bin/podfence"
  emulate "$LIMIT" -icount shift=0,sleep=off -m 3G -initrd "$OUT/initramfs" -append "$KERNEL_OPTIONS $variables" \
    -serial "file:$OUT/kernel-$1.log" -serial stdio </dev/null ||
    echo "qemu ended with status $?. That is 124 after the limit of $LIMIT s. Its tests may go uncounted."
}

need_rust
need_packages nft:nftables ip:iproute2 xtables-nft-multi:iptables setpriv:util-linux
need_servers
need_vm_tools

lock_folder "$OUT"
build >"$OUT/programs"
rm -rf "$OUT/root" "$OUT"/*.log
mkdir -p "$OUT/root/usr/lib"
add_tests e2e "${E2E_VM_MODULES:-$USUAL}"
add_tests vm '\w+'
root=$OUT/root add_program "$(grep '/podfence$' "$OUT/programs")" usr/bin/podfence
wanted=$(cat "$OUT"/root/tests/*.list | wc -l)
if ((wanted == 0)); then
  echo "No test of the VM has \"$WORD\" in its name." >&2
  exit 1
fi
pack_image "$OUT/root" >"$OUT/initramfs"

SECONDS=0
export -f boot emulate kernel_release with_libraries
export KERNEL_OPTIONS LIBRARIES LIMIT OUT UNPACKED VMS
# shellcheck disable=SC2016
seq "$VMS" | xargs --max-procs 0 -I{} bash -c 'boot {} | tee "$OUT/tests-{}.log" | sed -u "s/^/[{}] /"'
rm -r "$OUT/root" "$OUT/initramfs"
passed=$(awk '/^test result: / { sum += $4 } END { print sum + 0 }' "$OUT"/tests-*.log)
echo "Linux $(kernel_release): $passed of $wanted tests passed in $SECONDS s. The logs are in $OUT."
((passed == wanted))
