# shellcheck shell=bash
# Packs all that the guest has into an initramfs. It shares no folder with the machine.

# Copies a program into the folder $root, with the libraries that it needs: add_program FILE PLACE
add_program() {
  install -D "$1" "$root/$2"
  { with_libraries ldd "$1" 2>/dev/null || true; } | awk '$3 ~ /^\// { print $3 }' |
    xargs --no-run-if-empty cp --dereference --update --target-directory "$root/usr/lib"
}

add_programs() {
  local name
  for name in etcd kube-apiserver kube-proxy ip nft setpriv unshare xtables-nft-multi; do
    add_program "$(command -v "$name")" "usr/bin/$name"
  done
  for name in ip{,6}tables{,-save,-restore}; do
    ln -s xtables-nft-multi "$root/usr/bin/$name"
  done
  cp -r --parents /usr/lib/x86_64-linux-gnu/xtables "$root"
  add_program "$UNPACKED/usr/sbin/ipset" usr/bin/ipset
  add_program "$UNPACKED/bin/kmod" usr/bin/modprobe
  add_program "$UNPACKED/bin/busybox" usr/bin/busybox
}

# The kernel loads these when they are first needed, as on a node.
add_modules() {
  (cd "$UNPACKED" && cp -r --parents lib/modules/*/{modules.*,kernel/{crypto,lib,net,drivers/net/{dummy.ko,veth.ko,vxlan}}} "$root/usr")
  index_modules
}

index_modules() {
  (LD_LIBRARY_PATH=$LIBRARIES exec -a depmod "$UNPACKED/bin/kmod" --basedir "$root" "$(kernel_release)")
}

archive() { (cd "$root" && find . | "$UNPACKED/bin/busybox" cpio -o -H newc -R 0:0 2>/dev/null); }

add_folders() {
  mkdir -p "$root"/{dev,etc,proc,run,sys,tmp,usr/{bin,lib}}
  ln -s usr/bin "$root/bin"
  ln -s usr/bin "$root/sbin"
  ln -s usr/lib "$root/lib"
  ln -s usr/lib "$root/lib64"
  printf '%s\n' 'icmp 1' 'tcp 6' 'udp 17' 'ipv6-icmp 58' 'sctp 132' >"$root/etc/protocols"
  echo '127.0.0.1 localhost' >"$root/etc/hosts"
  echo 'hosts: files' >"$root/etc/nsswitch.conf"
  cp --dereference /lib64/ld-linux-x86-64.so.2 "$root/usr/lib"
}

# Adds the system to what the folder already holds, and prints the archive: pack_image FOLDER
pack_image() {
  local root=$1
  add_folders
  add_programs
  add_modules
  install e2e/vm/init.sh "$root/init"
  # The tests read these where they were compiled.
  cp -r --parents "$PWD/e2e/scenarios" "$PWD/e2e/tests/e2e/tables" "$PWD/manifests/examples" "$root"
  archive
}
