# shellcheck shell=bash
# Sourced by the other scripts. Each `need_` function installs what is missing and nothing else.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
readonly TOOLS="$PWD/.tools"
readonly KUBERNETES_VERSION=1.34.3 ETCD_VERSION=3.5.21 HELM_VERSION=4.2.0
export PATH="$PATH:$TOOLS/bin:${CARGO_HOME:-$HOME/.cargo}/bin:/usr/sbin:/sbin"

have() { command -v "$1" >/dev/null; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Takes pairs of the form program:package.
need_packages() {
  local pair missing=()
  for pair; do
    have "${pair%%:*}" || missing+=("${pair#*:}")
  done
  ((${#missing[@]})) || return 0
  if have apt-get; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"
  elif have dnf; then
    as_root dnf install -y "${missing[@]}"
  else
    echo "Please install: ${missing[*]}" >&2
    return 1
  fi
}

need_rust() {
  local wanted found
  wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
  need_packages cc:gcc
  found=$(rustc --version 2>/dev/null | cut -d' ' -f2) || true
  if printf '%s\n' "$wanted" "$found" | sort --check=quiet --version-sort; then
    return 0
  fi
  if ! have rustup; then
    need_packages curl:curl
    curl --proto '=https' -fsSL https://sh.rustup.rs | sh -s -- -y --no-modify-path --default-toolchain none
  fi
  rustup toolchain install "$wanted" --profile minimal --component clippy,rustfmt
  export RUSTUP_TOOLCHAIN="$wanted" PATH="${CARGO_HOME:-$HOME/.cargo}/bin:$PATH"
}

# Links programs from conda-forge packages into .tools/bin: from_conda "PACKAGES" PROGRAM...
from_conda() {
  local packages prefix program
  read -ra packages <<<"$1"
  prefix="$TOOLS/conda/${packages[0]%%=*}"
  have micromamba && micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "${packages[@]}" || return
  mkdir -p "$TOOLS/bin"
  for program in "${@:2}"; do
    ln -sf "$prefix/bin/$program" "$TOOLS/bin/"
  done
}

# Downloads a file and checks it against the list of SHA-256 sums at a second address.
download() {
  curl -fsSL --retry 3 -o "$3.part" "$1"
  curl -fsSL --retry 3 "$2" | grep "$(sha256sum <"$3.part" | cut -d' ' -f1)" >/dev/null
  mv "$3.part" "$3"
}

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

# Installs a program that is released as a bare file: from_binary URL SUMS_URL NAME
from_binary() {
  need_packages curl:curl
  mkdir -p "$TOOLS/bin"
  download "$1" "$2" "$TOOLS/bin/$3"
  chmod +x "$TOOLS/bin/$3"
}

from_kubernetes_release() {
  local address
  address="https://dl.k8s.io/release/v$KUBERNETES_VERSION/bin/linux/$(go_architecture)/$1"
  from_binary "$address" "$address.sha256" "$1"
}

need_helm() {
  have helm && return 0
  from_conda kubernetes-helm helm && return 0
  local platform address
  platform="linux-$(go_architecture)"
  address="https://get.helm.sh/helm-v$HELM_VERSION-$platform.tar.gz"
  from_archive "$address" "$address.sha256sum" "$platform/helm"
}

# The servers come from $KUBEBUILDER_ASSETS or PATH, else conda-forge, else their own releases.
need_servers() {
  local program address release
  PATH="${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$PATH"
  have etcd && have kube-apiserver && have kube-proxy && return 0
  from_conda "kubernetes-server=${KUBERNETES_VERSION%.*} etcd" etcd kube-apiserver kube-proxy && return 0

  for program in kube-apiserver kube-proxy; do
    have "$program" || from_kubernetes_release "$program"
  done
  have etcd && return 0
  address="https://github.com/etcd-io/etcd/releases/download/v$ETCD_VERSION"
  release="etcd-v$ETCD_VERSION-linux-$(go_architecture)"
  from_archive "$address/$release.tar.gz" "$address/SHA256SUMS" "$release/etcd"
}

need_test_bed() {
  need_rust
  need_packages nft:nftables ip:iproute2 iptables-legacy:iptables unshare:util-linux setpriv:util-linux
  need_servers
  if [[ ! -d /proc/sys/net/bridge ]]; then
    echo "Loading br_netfilter, which the bridged test node needs." >&2
    as_root modprobe br_netfilter
  fi
}

# Ubuntu's package is a snap, which cannot start in the tests' namespaces, so Chrome serves as well.
need_browser() {
  have chromium && return 0
  if have google-chrome; then
    mkdir -p "$TOOLS/bin"
    ln -sf "$(command -v google-chrome)" "$TOOLS/bin/chromium"
  else
    need_packages chromium:chromium
  fi
}

# Runs a command with no link to the machine's network, and with the right to make namespaces.
isolated() {
  if ((EUID == 0)); then
    unshare --net "$@"
  elif unshare --map-root-user --net true 2>/dev/null; then
    unshare --map-root-user --net "$@"
  else
    echo "User namespaces are forbidden here. Run this as root, or on Ubuntu allow them:" >&2
    echo "  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0" >&2
    return 1
  fi
}
