#!/usr/bin/env bash
# Runs the benchmark, on a release build.
set -euo pipefail
# shellcheck source=e2e/setup.sh
source "$(dirname "$0")/setup.sh"

need_test_bed
cargo build --locked --release --package podfence
cargo bench --locked --package podfence-e2e --bench agent --no-run
isolated cargo bench --frozen --package podfence-e2e --bench agent
