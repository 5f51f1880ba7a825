#!/usr/bin/env bash
# Builds the image with docker, podman or buildah, and can save it as an archive.
# Usage: image.sh [--archive FILE] [PLATFORM]
set -euo pipefail

archive=
if [[ ${1-} == --archive ]]; then
  archive=$(realpath -m "${2:?--archive takes a file}")
  shift 2
fi
if (($# > 1)) || [[ ${1:-linux/} != linux/* ]]; then
  echo "Usage: $0 [--archive FILE] [linux/amd64 | linux/arm64 | linux/arm/v7]" >&2
  exit 2
fi

# shellcheck source=manifests/tools.sh
source "$(dirname "$0")/tools.sh"
engine=$(engine_among docker podman buildah)
image="localhost/podfence:$(podfence_version)"

"$engine" build ${1:+--platform "$1"} --tag "$image" .
[[ $archive ]] || exit 0

# podman and buildah refuse to write to an archive that exists.
mkdir -p "$(dirname "$archive")"
rm -f "$archive"
if [[ $engine == buildah ]]; then
  buildah push "$image" "docker-archive:$archive:$image"
else
  "$engine" save --output "$archive" "$image"
fi
echo "Saved $image as $archive"
