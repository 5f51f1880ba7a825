#!/usr/bin/env bash
# Fuzzes the parsers: fuzz/run.sh [SECONDS [TARGET...]]
set -euo pipefail
# shellcheck source=e2e/setup.sh
source "$(dirname "$0")/../e2e/setup.sh"

seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]})) || targets=(flags manifests netlink protobuf cni_results dns)
work=${CARGO_TARGET_DIR:-$PWD/target}/fuzz

need_rust
need_packages g++:g++
have cargo-fuzz || cargo install --locked cargo-fuzz
mkdir -p "$work"/corpus/{flags,manifests,netlink,protobuf,cni_results,dns}
cp -r fuzz/seeds/* "$work/corpus"
cp e2e/cluster/objects/*.yaml examples/shop/*.yaml "$work/corpus/manifests"
cargo build --locked --workspace --features podfence-fuzz/targets --bin seeds
"$work/../debug/seeds" "$work/corpus"

# The parsers have no unsafe code, so no sanitizer is needed, and with it no nightly compiler.
export CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_STRIP=false CARGO_PROFILE_RELEASE_OPT_LEVEL=1
for target in "${targets[@]}"; do
  cargo fuzz run --sanitizer none --codegen-units 16 --features libfuzzer --target-dir "$work" "$target" \
    "$work/corpus/$target" -- -max_total_time="$seconds" -timeout=10 -artifact_prefix="$work/$target-"
done
