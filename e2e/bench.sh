#!/usr/bin/env bash
# Runs the benchmark, on a release build.
set -euo pipefail
# shellcheck source=e2e/setup.sh
source "$(dirname "$0")/setup.sh"

need_test_bed
cargo build --locked --release --package podfence
export E2E_PODFENCE="${CARGO_TARGET_DIR:-$PWD/target}/release/podfence"
# Only the agent is measured, so the harness shares the tests' build.
cargo test --locked --workspace --bench agent --no-run
isolated cargo test --frozen --workspace --bench agent
