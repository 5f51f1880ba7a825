# shellcheck shell=bash
# Unpacks qemu, the kernel and the guest's programs from Debian 12's packages. It installs none of
# them, since qemu's would replace packages that the machine has.

readonly UNPACKED=$TOOLS/vm
readonly LIBRARIES=$UNPACKED/usr/lib/x86_64-linux-gnu:$UNPACKED/lib/x86_64-linux-gnu
readonly PACKAGES=(busybox-static ipset kmod qemu-system-x86)
# shellcheck disable=SC2034 # It is for the scripts that source this.
readonly KERNEL_OPTIONS='console=ttyS0 panic=-1 mitigations=off init_on_alloc=0 norandmaps'

# Runs a command that can find the unpacked libraries.
with_libraries() { LD_LIBRARY_PATH=$LIBRARIES "$@"; }

newest_kernel_package() {
  apt-cache search --names-only '^linux-image-6\.1\.0-[0-9]+-amd64$' | cut -d' ' -f1 | sort --version-sort | tail -n 1
}

# The packages that installing these would add or upgrade.
missing_for() {
  apt-get install --simulate --no-install-recommends "$@" | awk '$1 == "Inst" { print $2 }'
}

kernel_release() { basename "$UNPACKED"/lib/modules/*; }

# Boots the kernel: emulate SECONDS [OPTION OF qemu]...
emulate() {
  with_libraries timeout --foreground --kill-after 10 "$1" nice "$UNPACKED/usr/bin/qemu-system-x86_64" \
    -nodefaults -no-user-config -no-reboot -display none -nic none -accel tcg \
    -L "$UNPACKED/usr/share/qemu" -L "$UNPACKED/usr/share/seabios" \
    -kernel "$UNPACKED/boot/vmlinuz-$(kernel_release)" "${@:2}"
}

need_vm_tools() {
  local kernel missing package part=$UNPACKED.part
  [[ $(cat "$UNPACKED/packages" 2>/dev/null) == "${PACKAGES[*]}" ]] && return 0
  if have apt-get && [[ $(uname -m) == x86_64 ]]; then
    as_root apt-get update -qq
    kernel=$(newest_kernel_package)
  fi
  if [[ ! ${kernel-} ]]; then
    echo "The VM tests need Debian 12 on x86-64, whose packages have Linux 6.1." >&2
    return 1
  fi
  missing=$(missing_for "${PACKAGES[@]}")
  rm -rf "$UNPACKED" "$part"
  mkdir -p "$part/debs"
  # qemu looks for its firmware beside itself, even if the machine has that too.
  printf '%s\n' "$kernel" "${PACKAGES[@]}" qemu-system-{common,data} seabios "$missing" | sort -u |
    (cd "$part/debs" && xargs apt-get download -qq -o APT::Sandbox::User=root)
  for package in "$part"/debs/*.deb; do
    dpkg-deb --extract "$package" "$part"
  done
  rm -r "$part/debs"
  echo "${PACKAGES[*]}" >"$part/packages"
  mv "$part" "$UNPACKED"
}

# Makes a folder, and keeps other runs out of it until this one ends.
lock_folder() {
  mkdir -p "$1"
  exec 9>"$1/lock"
  flock --nonblock 9 || {
    echo "Another run is using $1." >&2
    exit 1
  }
}
