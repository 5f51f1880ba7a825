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

# Prints the image's name with a tag that changes with the code, and is the same for each architecture.
image_of_checkout() {
  local sum
  sum=$(find Dockerfile Cargo.toml Cargo.lock crates -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum)
  echo "localhost/podfence:$(podfence_version)-${sum:0:12}"
}
