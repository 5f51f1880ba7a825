# shellcheck shell=bash
# Unpacks what builds for arm64 and what runs there from Debian 12's packages, and installs none of them.

# qemu and Rust for this machine, and the guest's kernel and programs.
readonly HOST=$TOOLS/arm64/host GUEST=$TOOLS/arm64/guest

# Runs apt-get or apt-cache as on an arm64 machine with nothing installed.
for_arm64() {
  local state=$TOOLS/arm64/apt
  "$1" -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o APT::Sandbox::User=root \
    -o "Dir::State=$state" -o Dir::State::status=/dev/null -o "Dir::Cache=$state" "${@:2}"
}

# Unpacks and removes the packages that lie in the current folder: unpack FOLDER
unpack() {
  local package
  mkdir -p "$1"
  for package in *.deb; do
    dpkg-deb --extract "$package" "$1"
    rm "$package"
  done
}

to_install() { awk '$1 == "Inst" { print $2 }'; }

need_arm64_tools() (
  local kernel wanted
  [[ -e $TOOLS/arm64/done ]] && return 0
  if ! have apt-get || [[ $(uname -m) != x86_64 ]]; then
    echo "The VM tests need Debian 12 on x86-64, whose packages have Linux 6.1." >&2
    return 1
  fi
  rm -rf "$TOOLS/arm64"
  mkdir -p "$TOOLS/arm64/apt/lists/partial"
  cd "$TOOLS/arm64" || return
  as_root apt-get update -qq
  for_arm64 apt-get update -qq

  wanted=(qemu-system-{arm,common,data} kmod rustc-web libstd-rust-web-dev)
  { printf '%s\n' "${wanted[@]}" && apt-get install --simulate --no-install-recommends "${wanted[@]}" | to_install; } |
    sort -u | xargs apt-get download -qq -o APT::Sandbox::User=root
  for_arm64 apt-get download -qq libstd-rust-web-dev
  unpack "$HOST"

  kernel=$(for_arm64 apt-cache search --names-only '^linux-image-6\.1\.0-[0-9]+-arm64$' |
    cut -d' ' -f1 | sort --version-sort | tail -n 1)
  mapfile -t wanted < <(for_arm64 apt-get install --simulate --no-install-recommends \
    busybox-static iproute2 iptables kmod nftables socat util-linux | to_install)
  for_arm64 apt-get download -qq "$kernel" "${wanted[@]}"
  unpack "$GUEST"
  touch "$TOOLS/arm64/done"
)
