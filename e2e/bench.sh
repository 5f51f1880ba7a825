#!/usr/bin/env bash
# Runs the benchmarks on a release build: e2e/bench.sh [comparison|agent|domains|hostile|workbench]...
# docs/performance.md has the variables.
set -euo pipefail
# shellcheck source=e2e/setup.sh
source "$(dirname "$0")/setup.sh"

(($#)) || set -- comparison agent domains hostile workbench
target=${CARGO_TARGET_DIR:-$PWD/target}
export BENCH_OUTPUT=$target/bench

need_test_bed
if [[ -n ${BENCH_FELIX:-}${BENCH_KUBE_ROUTER:-} ]]; then
  need_packages ipset:ipset conntrack:conntrack ip:iproute2
fi
if [[ -z ${E2E_PODFENCE:-} ]]; then
  cargo build --locked --release --package podfence
  export E2E_PODFENCE=$target/release/podfence
fi
mkdir -p "$BENCH_OUTPUT"
for bench; do
  # Only the agent is measured, so the harness shares the tests' build.
  cargo test --locked --workspace --bench "$bench" --no-run
  isolated cargo test --frozen --workspace --bench "$bench"
done
