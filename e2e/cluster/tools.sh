# shellcheck shell=bash
# Installs what the cluster needs, with the helpers of e2e/setup.sh.

need_kubernetes() {
  local program missing=() minor=${KUBERNETES_VERSION%.*}
  need_servers
  for program in kube-controller-manager kube-scheduler kubelet kubectl; do
    have "$program" || missing+=("$program")
  done
  ((${#missing[@]})) || return 0
  from_conda "kubernetes-node=$minor kubernetes-server=$minor kubernetes-client=$minor" "${missing[@]}" && return 0
  for program in "${missing[@]}"; do
    from_kubernetes_release "$program"
  done
}

# The packages of containerd and Prometheus would start them as the machine's services, and bring
# others that do the same, so their programs are only unpacked: unpack PACKAGE...
unpack() {
  local package folder=$TOOLS/debian
  mkdir -p "$folder" "$TOOLS/bin"
  apt-get update -qq
  (cd "$folder" && apt-get download -qq "$@")
  for package in "$folder"/*.deb; do
    dpkg-deb --extract "$package" "$folder"
    rm "$package"
  done
  find "$folder" -type f -path "$folder/*bin/*" -exec ln -sf -t "$TOOLS/bin" {} +
}

need_coredns() {
  have coredns && return 0
  from_conda coredns coredns && return 0
  local version=1.12.1 address
  address="https://github.com/coredns/coredns/releases/download/v$version/coredns_${version}_linux_$(go_architecture).tgz"
  from_archive "$address" "$address.sha256" coredns
}

need_cluster_tools() {
  need_packages buildah:buildah conntrack:conntrack curl:curl file:file ip:iproute2 iptables:iptables jq:jq \
    musl-gcc:musl-tools nft:nftables openssl:openssl runc:runc sysctl:procps unshare:util-linux \
    /usr/lib/cni/ptp:containernetworking-plugins
  have containerd || unpack containerd
  have prometheus || unpack prometheus
  # Later releases of Debian and Ubuntu have it in a package of its own.
  have promtool || unpack promtool
  # The machine's own busybox may be linked dynamically.
  BUSYBOX=$(command -v busybox) || true
  if [[ $(file -bL "$BUSYBOX") != *static* ]]; then
    BUSYBOX=$TOOLS/bin/busybox
    have "$BUSYBOX" || unpack busybox-static
  fi
  export BUSYBOX
  need_kubernetes
  need_coredns
  need_helm
  [[ -d /proc/sys/net/bridge ]] || modprobe br_netfilter
}
