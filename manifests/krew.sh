#!/usr/bin/env bash
# Packs each FOLDER/podfence-linux-ARCH for krew, and writes the manifest FOLDER/krew.yaml.
# DOWNLOAD_URL is where the folder's files will be served: krew.sh FOLDER VERSION DOWNLOAD_URL
set -euo pipefail
if (($# != 3)) || [[ ! $3 =~ ^https?://[[:alnum:]/:._~%+@-]+$ ]]; then
  echo "Usage: $0 FOLDER VERSION DOWNLOAD_URL" >&2
  exit 2
fi
readonly folder=$1 version=$2 url=${3%/}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp "$(dirname "$0")/../LICENSE" "$scratch/"

cat >"$scratch/krew.yaml" <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: podfence
spec:
  version: v$version
  shortDescription: Explain network policies and their denials
  description: |
    Says whether network policies allow a connection, and why. In a cluster that
    runs the podfence agent, it also shows denied flows and each node's status.
  caveats: |
    For completion, give the plugin a second name:
      ln -s kubectl-podfence "\${KREW_ROOT:-\$HOME/.krew}/bin/kubectl_complete-podfence"
  platforms:
END
for binary in "$folder"/podfence-linux-*; do
  name=${binary##*-}
  archive=kubectl-podfence-linux-$name.tar.gz
  install -m 755 "$binary" "$scratch/podfence"
  tar -czf "$folder/$archive" -C "$scratch" --owner 0 --group 0 podfence LICENSE
  # krew has Go's names for architectures, in which armv7 is arm.
  cat >>"$scratch/krew.yaml" <<END
    - selector:
        matchLabels: {os: linux, arch: ${name%v7}}
      uri: "$url/$archive"
      sha256: "$(sha256sum <"$folder/$archive" | cut -d ' ' -f 1)"
      bin: podfence
END
done
mv "$scratch/krew.yaml" "$folder/"
