# shellcheck shell=bash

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
