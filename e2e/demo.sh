#!/usr/bin/env bash
# Builds podfence and runs its demo.
set -euo pipefail
# shellcheck source=e2e/setup.sh
source "$(dirname "$0")/setup.sh"

need_rust
cargo run --locked --package podfence -- demo
