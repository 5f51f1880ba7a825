# shellcheck shell=bash
# Shows that the cluster leaves the machine as it was. All of this only reads.

machine_state() {
  # Writable sysctls, less those that the kernel itself moves.
  find /proc/sys -type f -perm -u=rw ! -name ns_last_pid ! -name perf_event_max_sample_rate ! -name tainted \
    -exec grep -sH '' {} + | sort || true
  grep -sH '' /sys/module/{nf_conntrack,br_netfilter}/parameters/* || true
  hostname
  nft --stateless list ruleset 2>&1
  ip -brief address
  ip -4 route show table all
  ip netns list
  findmnt -rno TARGET,FSTYPE,OPTIONS
  # Another run's cgroups come and go, with the kubepods inside them.
  find /sys/fs/cgroup -type d -name 'podfence-cluster-*' ! -name "$CGROUP_NAME" -prune -o \
    -type d \( -name 'kubepods*' -o -name k8s.io -o -name "$CGROUP_NAME" \) -prune -print 2>/dev/null | sort || true
  find /etc/systemd -name '*podfence*' -printf '%p %T@\n' 2>/dev/null | sort || true
  # Where these programs write when nothing stops them.
  find /etc /opt /run /usr/libexec /var/{cache,lib,log,tmp} "$HOME"/{,.cache,.config} -maxdepth 1 -regextype egrep \
    -iregex '/run/podfence|.*/[^/]*(buildah|cni|container|etcd|helm|kube|netns|podman|pods|prometheus|runc|xtables)[^/]*' \
    2>/dev/null | sort || true
}

# Takes a file with the state from before.
check_machine_is_unchanged() {
  # Every process of the cluster inherits a cgroup of this name, whichever namespaces it enters.
  diff -u "$1" <(machine_state && grep -slE "/$CGROUP_NAME(/|$)" /proc/[0-9]*/cgroup) >&2 && return
  echo "The machine is not as it was before the cluster started." >&2
  return 1
}
