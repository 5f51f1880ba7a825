#!/usr/bin/env bash
# The steps of the release workflow: `build TAG` fills target/release-files, and `push TAG` sends
# the image and the chart to $REGISTRY/$REGISTRY_NAMESPACE. It needs docker with buildx.
# DOWNLOAD_URL is where those files will be served, which the krew manifest names.
set -euo pipefail
# shellcheck source=manifests/tools.sh
source "$(dirname "$0")/tools.sh"

readonly FILES=target/release-files PLATFORMS=linux/amd64,linux/arm64,linux/arm/v7
readonly MAX_BYTES=20000000
readonly PREFIX="${REGISTRY:?}/${REGISTRY_NAMESPACE:?}"
version=$(podfence_version)
image="$PREFIX/podfence:$version"

# Copies a file, naming the published image in place of the local one.
published() { sed "s|localhost/podfence|$PREFIX/podfence|" "$1" >"$2"; }

build() {
  local platform name file url=${DOWNLOAD_URL:?}
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  rm -rf "$FILES"
  mkdir -p "$FILES"

  for platform in ${PLATFORMS//,/ }; do
    name=${platform#linux/}
    name=${name//\//}
    docker buildx build --platform "$platform" --tag "$image" --provenance=false \
      --output "type=docker,dest=$FILES/podfence-image-$name.tar" .
    docker buildx build --platform "$platform" --output "type=local,dest=$scratch/$name" .
    file="$FILES/podfence-linux-$name"
    cp "$scratch/$name/usr/local/bin/podfence" "$file"
    # This also shows that the binary runs, under emulation where it is foreign.
    [[ $("$file" --version) == "podfence $version" ]]
    if (($(stat --format=%s "$file") > MAX_BYTES)); then
      echo "$file is larger than $MAX_BYTES bytes." >&2
      exit 1
    fi
  done

  manifests/krew.sh "$FILES" "$version" "$url"
  for file in install.yaml uninstall.yaml doctor.yaml; do
    published "manifests/$file" "$FILES/$file"
  done
  cp manifests/systemd/podfence-close.service "$FILES/"
  cp -r manifests/chart "$scratch/chart"
  published manifests/chart/values.yaml "$scratch/chart/values.yaml"
  helm package "$scratch/chart" --destination "$FILES"
  (cd "$FILES" && sha256sum -- *) >"$scratch/SHA256SUMS"
  mv "$scratch/SHA256SUMS" "$FILES/"
}

push() {
  docker buildx build --platform "$PLATFORMS" --tag "$image" --push .
  helm push "$FILES/podfence-$version.tgz" "oci://$PREFIX/charts"
}

need_helm
case "$*" in
"build v$version") build ;;
"push v$version") push ;;
*)
  echo "Usage: $0 build|push v$version (the tag must match Cargo.toml)" >&2
  exit 2
  ;;
esac
