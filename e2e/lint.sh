#!/usr/bin/env bash
# Checks the format, the lints, the types, the scripts and the manifests.
set -euo pipefail
# shellcheck source=e2e/setup.sh
source "$(dirname "$0")/setup.sh"

need_rust
need_packages shellcheck:shellcheck
if ! cargo fmt --version &>/dev/null || ! cargo clippy --version &>/dev/null; then
  rustup component add rustfmt clippy
fi

cargo fmt --all --check
# Clippy type-checks everything that it lints.
cargo clippy --locked --workspace --all-targets --test vm --test cluster --features podfence-fuzz/targets -- --deny warnings
# The pods' test program is no crate.
rustfmt --edition 2024 --check e2e/cluster/talk.rs
clippy-driver --edition 2024 --deny warnings --emit metadata --out-dir target/tmp e2e/cluster/talk.rs
shellcheck --external-sources .ci/run fuzz/*.sh e2e/{,cluster/,vm/,vm/arm64/,vm/reboot/}*.sh e2e/cluster/pod/* manifests/{,*/}*.sh
manifests/check.sh
