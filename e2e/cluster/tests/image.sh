# shellcheck shell=bash

# Leaves the binary in $OUT/unpacked.
the_image_is_one_small_static_file() {
  local folder=$OUT/unpacked layer size limit=50000000
  [[ $OPTIMIZE == false ]] || limit=20000000
  rm -rf "$folder"
  mkdir "$folder"
  for layer in $(tar -xOf "$IMAGE_ARCHIVE" manifest.json | jq -r '.[0].Layers[]'); do
    tar -xOf "$IMAGE_ARCHIVE" "$layer" | tar -xC "$folder"
  done
  prints usr/local/bin/podfence find "$folder" ! -type d -printf '%P\n'
  file -b "$folder/usr/local/bin/podfence" | grep -E 'static(ally|-pie) linked'
  prints "podfence $VERSION" chroot "$folder" /usr/local/bin/podfence --version
  size=$(stat -Lc %s "$IMAGE_ARCHIVE")
  ((size < limit))
  note "$size bytes, or $(gzip <"$IMAGE_ARCHIVE" | wc -c) compressed"
}
