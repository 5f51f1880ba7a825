#!/usr/bin/env bash
# Runs every test. Arguments go to `cargo test`.
set -euo pipefail
# shellcheck source=e2e/setup.sh
source "$(dirname "$0")/setup.sh"

need_test_bed
need_browser
# Many tests wait for a timeout, so more of them run at once than there are cores.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 1))}
cargo test --locked --workspace --no-run
isolated cargo test --frozen --workspace --no-fail-fast "$@"
