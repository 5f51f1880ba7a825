# shellcheck shell=bash
# Sourced by the scripts in this folder. It adds their tools to those of e2e/setup.sh.

# shellcheck source=e2e/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../e2e/setup.sh"
readonly HELM_VERSION=4.2.0 ACTIONLINT_VERSION=1.7.12 KIND_VERSION=0.31.0

podfence_version() { sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml; }

go_architecture() { uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/; s/armv7l/arm/'; }

# Installs a program from a release archive: from_archive URL SUMS_URL PATH_IN_ARCHIVE
from_archive() {
  local program=${3##*/}
  need_packages curl:curl
  mkdir -p "$TOOLS/bin"
  download "$1" "$2" "$TOOLS/$program.tar.gz"
  tar -xzOf "$TOOLS/$program.tar.gz" "$3" >"$TOOLS/$program.part"
  chmod +x "$TOOLS/$program.part"
  mv "$TOOLS/$program.part" "$TOOLS/bin/$program"
}

need_helm() {
  have helm && return 0
  from_conda kubernetes-helm helm && return 0
  local platform address
  platform="linux-$(go_architecture)"
  address="https://get.helm.sh/helm-v$HELM_VERSION-$platform.tar.gz"
  from_archive "$address" "$address.sha256sum" "$platform/helm"
}

need_actionlint() {
  have actionlint && return 0
  from_conda actionlint actionlint && return 0
  local address="https://github.com/rhysd/actionlint/releases/download/v$ACTIONLINT_VERSION/actionlint_$ACTIONLINT_VERSION"
  from_archive "${address}_linux_$(go_architecture).tar.gz" "${address}_checksums.txt" actionlint
}

# Installs a program that is released as a bare file: from_binary URL SUMS_URL NAME
from_binary() {
  need_packages curl:curl
  mkdir -p "$TOOLS/bin"
  download "$1" "$2" "$TOOLS/bin/$3"
  chmod +x "$TOOLS/bin/$3"
}

need_kubectl() {
  have kubectl && return 0
  from_conda "kubernetes-client=${KUBERNETES_VERSION%.*}" kubectl && return 0
  local address
  address="https://dl.k8s.io/release/v$KUBERNETES_VERSION/bin/linux/$(go_architecture)/kubectl"
  from_binary "$address" "$address.sha256" kubectl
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
