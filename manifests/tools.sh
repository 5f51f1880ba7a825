# shellcheck shell=bash
# Sourced by the scripts in this folder. It adds their tools to those of e2e/setup.sh.

# shellcheck source=e2e/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../e2e/setup.sh"
readonly HELM_VERSION=4.2.0 ACTIONLINT_VERSION=1.7.12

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
