#!/usr/bin/env bash
# Builds images into $OUT with no registry: images.sh podfence|busybox
# run.sh starts this in new mount, PID and network namespaces.
set -euo pipefail
# shellcheck source=e2e/cluster/confine.sh
source e2e/cluster/confine.sh

buildah() { command buildah --root /run/storage --runroot /run/buildah --storage-driver vfs "$@"; }

# Makes an image of a folder: image_of FOLDER NAME [OPTION OF `buildah config`]...
image_of() {
  local container
  container=$(buildah from scratch)
  buildah copy --quiet "$container" "$1" /
  buildah config "${@:3}" "$container"
  buildah commit --quiet --rm "$container" "$2"
}

save() {
  rm -f "$2"
  buildah push --quiet "$1" "docker-archive:$2:$1"
}

# The builder is an empty frame, into which the machine's gcc, Rust and crates are mounted.
build_podfence() {
  local folder
  mkdir -p /run/builder/{etc,tmp,cargo} "$OUT/cargo"
  for folder in bin lib lib64; do
    ln -s "usr/$folder" "/run/builder/$folder"
  done
  image_of /run/builder localhost/builder \
    --env PATH=/rust/bin:/usr/bin --env CARGO_HOME=/cargo --env CARGO_NET_OFFLINE=true
  export -f buildah
  ENGINE=buildah manifests/image.sh --archive "$OUT/podfence.tar" -- --pull-never --isolation chroot \
    --build-arg BUILDER=localhost/builder --build-arg "OPTIMIZE=$OPTIMIZE" \
    --volume /usr:/usr:ro --volume /etc/alternatives:/etc/alternatives:ro \
    --volume "$(rustc --print sysroot):/rust:ro" \
    --volume "${CARGO_HOME:-$HOME/.cargo}/registry:/cargo/registry" \
    --volume "$OUT/cargo:/src/target"
}

# The test pods' image, which is also the sandbox image.
build_busybox() {
  local applet
  mkdir -p /run/busybox/{bin,tmp,www}
  cp "$BUSYBOX" "$OUT"/{talk,connect-glibc,connect-musl} e2e/cluster/pod/* /run/busybox/bin/
  for applet in $("$BUSYBOX" --list | grep -vx busybox); do
    ln -s busybox "/run/busybox/bin/$applet"
  done
  echo ready >/run/busybox/www/ready
  image_of /run/busybox localhost/busybox:test --env PATH=/bin --cmd 'sleep 86400'
  save localhost/busybox:test "$OUT/busybox.tar"
}

fresh_folders /run /var/lib /var/cache
# buildah's default is /var/tmp, which may hold the checkout and so cannot be mounted over.
export TMPDIR=/run/tmp
mkdir "$TMPDIR"
# Otherwise buildah leaves a lock in /etc/cni.
export CONTAINERS_CONF=/run/containers.conf
printf '[network]\nnetwork_config_dir = "/run/cni"\n' >"$CONTAINERS_CONF"
"build_$1"
