#!/usr/bin/env bash
# Runs the chaos test: e2e/chaos.sh SEED MINUTES
set -euo pipefail
CHAOS_SEED=${1:?a seed is needed} CHAOS_MINUTES=${2:?a number of minutes is needed} \
  exec "$(dirname "$0")/test.sh" --test e2e chaos:: -- --nocapture
