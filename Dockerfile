# One static binary on scratch, for linux/amd64, linux/arm64 and linux/arm/v7.
# The compiler runs on the build machine's own platform, so no emulation is needed.
# Unlike `rust`, `debian` is a short name that podman and buildah resolve without configuration.
ARG BUILDER=debian:trixie-slim
# Docker without buildx sets neither BUILDPLATFORM nor TARGETARCH. Both are then the machine's own.
ARG BUILDER_PLATFORM=${BUILDPLATFORM:-linux}

FROM --platform=$BUILDER_PLATFORM $BUILDER AS build
ARG RUST_VERSION=1.95
RUN set -eu; \
    if ! command -v cargo; then \
      apt-get update; \
      apt-get install -y --no-install-recommends ca-certificates gcc libc6-dev rustup; \
      rustup toolchain install "$RUST_VERSION" --profile minimal --no-self-update; \
      rustup default "$RUST_VERSION"; \
    fi
ARG TARGETARCH
# `false` gives a larger and slower binary in a fraction of the time. It is for tests.
ARG OPTIMIZE=true
WORKDIR /src
COPY . .
# The `ring` crate holds C, so another architecture needs its own gcc, which also links.
# Naming the target keeps `crt-static` away from build scripts and procedural macros.
RUN set -eu; \
    case "${TARGETARCH:=$(uname -m)}" in \
      amd64 | x86_64) target=x86_64-unknown-linux-gnu gnu=x86_64-linux-gnu debian=amd64 ;; \
      arm64 | aarch64) target=aarch64-unknown-linux-gnu gnu=aarch64-linux-gnu debian=arm64 ;; \
      arm | armv7l) target=armv7-unknown-linux-gnueabihf gnu=arm-linux-gnueabihf debian=armhf ;; \
      *) echo "There is no build for the architecture '$TARGETARCH'." >&2; exit 1 ;; \
    esac; \
    case "$OPTIMIZE" in \
      true) ;; \
      false) export CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 ;; \
      *) echo "OPTIMIZE is true or false, not '$OPTIMIZE'." >&2; exit 1 ;; \
    esac; \
    compiler=cc; \
    if [ "$target" != "$(rustc --print host-tuple)" ]; then \
      compiler="$gnu-gcc"; \
      if ! command -v "$compiler"; then \
        apt-get update; \
        apt-get install -y --no-install-recommends "gcc-$(echo "$gnu" | tr _ -)" "libc6-dev-$debian-cross"; \
      fi; \
      [ -d "$(rustc --print target-libdir --target "$target")" ] || rustup target add "$target"; \
    fi; \
    TARGET_CC="$compiler" RUSTFLAGS="-C target-feature=+crt-static -C linker=$compiler" \
      cargo build --locked --release --package podfence --target "$target"; \
    cp "target/$target/release/podfence" /podfence

FROM scratch
LABEL org.opencontainers.image.title=podfence \
      org.opencontainers.image.description="A Kubernetes NetworkPolicy agent on nftables" \
      org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /podfence /usr/local/bin/podfence
ENV PATH=/usr/local/bin
USER 0
ENTRYPOINT ["podfence"]
