#!/usr/bin/env bash
# Builds the image with docker, podman or buildah, and can save it as an archive. The image has two tags: the
# version, which the manifests name, and one that changes with the code.
# Usage: image.sh [--archive FILE] [PLATFORM] [-- OPTION OF THE BUILD...]
set -euo pipefail

archive='' platform=''
if [[ ${1-} == --archive ]]; then
  archive=$(realpath -m "${2:?--archive takes a file}")
  shift 2
fi
if [[ ${1-} == linux/* ]]; then
  platform=$1
  shift
fi
if [[ $* && $1 != -- ]]; then
  echo "Usage: $0 [--archive FILE] [linux/amd64 | linux/arm64 | linux/arm/v7] [-- OPTION OF THE BUILD...]" >&2
  exit 2
fi

# shellcheck source=manifests/tools.sh
source "$(dirname "$0")/tools.sh"
engine=$(engine_among docker podman buildah)
image="localhost/podfence:$(podfence_version)"
unique=$(image_of_checkout)

# The classic builder would compile for its own architecture, whatever it is asked for.
if [[ $engine == docker && $platform && ${platform%/v7} != "linux/$(go_architecture)" ]] &&
  { [[ ${DOCKER_BUILDKIT-} == 0 ]] || ! docker buildx version &>/dev/null; }; then
  echo "Docker needs buildx to build for $platform. Install docker-buildx, or set ENGINE=podman." >&2
  exit 1
fi

options=(--tag "$image" --tag "$unique" ${platform:+--platform "$platform"})
# buildah 1.28, and so Debian 12's podman, sets no BUILDPLATFORM and would take a builder of the other architecture.
[[ $engine == docker ]] || options+=(--build-arg "BUILDER_PLATFORM=linux/$(go_architecture)")
"$engine" build "${options[@]}" "${@:2}" .
[[ $archive ]] || exit 0

# podman and buildah refuse to write to an archive that exists.
mkdir -p "$(dirname "$archive")"
rm -f "$archive"
if [[ $engine == buildah ]]; then
  buildah push "$image" "docker-archive:$archive:$image"
  # It writes only one tag.
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  tar -xf "$archive" -C "$scratch"
  sed -i "s|\"$image\"|&,\"$unique\"|" "$scratch/manifest.json"
  (cd "$scratch" && tar -cf "$archive" -- *)
else
  "$engine" save --output "$archive" "$image" "$unique"
fi
echo "Saved $image and $unique as $archive"
