# shellcheck shell=bash
# Runs tests and records their results in $OUT/results.

# Runs a function as a test, which its first failing command ends. Never call this in a condition,
# where bash ignores `set -e`.
check() {
  local log=$OUT/logs/$1.log began=$SECONDS status verdict=ok
  set +e
  (
    set -eE
    trap 'echo "failed at ${BASH_SOURCE[0]}:$LINENO" >&2' ERR
    "$1"
  ) &>"$log"
  status=$?
  set -e
  ((status == 0)) || verdict=FAILED
  echo "$verdict $1" >>"$OUT/results"
  printf '%-6s %s (%d s)\n' "$verdict" "$1" $((SECONDS - began))
  if ((status == 0)); then sed -n 's/^note: /         /p' "$log"; else tail -40 "$log" | sed 's/^/         /'; fi
}

# Runs a test that all later ones rest on.
require() {
  check "$1"
  grep -qx "ok $1" "$OUT/results" || exit 1
}

# A figure to show under a test that passes.
note() { echo "note: $*"; }

# Repeats a command until it succeeds: within SECONDS COMMAND...
within() {
  local deadline=$((SECONDS + $1)) said
  until said=$("${@:2}" 2>&1); do
    if ((SECONDS >= deadline)); then
      printf '%s\nnot within %d s: %s\n' "$said" "$1" "${*:2}" >&2
      return 1
    fi
    sleep 0.3
  done
}

# prints TEXT COMMAND...
prints() {
  local said
  said=$("${@:2}") || return
  [[ $said == "$1" ]] || {
    echo "expected '$1', got '$said'" >&2
    return 1
  }
}
