# shellcheck shell=bash
# Mounts that keep a program from changing the machine. They need a private mount namespace.

fresh_folders() {
  local folder
  for folder; do
    mount -t tmpfs -o mode=755 tmpfs "$folder"
  done
}

# Leaves only $OUT writable on the root and on the checkout's file system.
protect_files() {
  mount --bind "$OUT" "$OUT"
  mount -o remount,bind,ro /
  mount -o remount,bind,ro "$(findmnt -no TARGET -T . | tail -1)"
}

# Keeps every change to /etc in /run, and hides the machine's /etc/systemd. A read-only mount would not
# do, since a container runtime may make a pod's bind mount of it writable.
own_etc() {
  mkdir -p /run/etc/{upper,work}
  mknod /run/etc/upper/systemd c 0 0
  mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work overlay /etc
}

# Leaves only net/ writable, which belongs to the network namespace.
protect_sysctls() {
  mount --bind /proc/sys/net /proc/sys/net
  mount --rbind /proc/sys /proc/sys
  mount -o remount,bind,ro /proc/sys
}
