# shellcheck shell=bash
# Sourced by the scripts in this folder. It adds their tools to those of e2e/setup.sh.

# shellcheck source=e2e/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../e2e/setup.sh"
readonly ACTIONLINT_VERSION=1.7.12 KIND_VERSION=0.31.0

need_actionlint() {
  have actionlint && return 0
  from_conda actionlint actionlint && return 0
  local address="https://github.com/rhysd/actionlint/releases/download/v$ACTIONLINT_VERSION/actionlint_$ACTIONLINT_VERSION"
  from_archive "${address}_linux_$(go_architecture).tar.gz" "${address}_checksums.txt" actionlint
}

need_kubectl() {
  have kubectl && return 0
  from_conda "kubernetes-client=${KUBERNETES_VERSION%.*}" kubectl && return 0
  from_kubernetes_release kubectl
}

need_kind() {
  have kind && return 0
  from_conda kubernetes-kind kind && return 0
  local address
  address="https://github.com/kubernetes-sigs/kind/releases/download/v$KIND_VERSION/kind-linux-$(go_architecture)"
  from_binary "$address" "$address.sha256sum" kind
}

# Prints the container engine: the one that ENGINE names, else the first of the arguments installed.
engine_among() {
  local engine
  for engine in ${ENGINE:-"$@"}; do
    have "$engine" && echo "$engine" && return 0
  done
  echo "Please install one of: ${ENGINE:-$*}" >&2
  return 1
}
