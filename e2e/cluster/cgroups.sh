# shellcheck shell=bash
# The cluster's own cgroups. $CGROUPS has a line for its folder in each hierarchy.

unified_cgroups() { [[ $(stat -fc %T /sys/fs/cgroup) == cgroup2fs ]]; }

# Prints the cgroups under which the cluster's belong: the caller's own, so that its limits hold.
parent_cgroups() {
  local controllers path
  if unified_cgroups; then
    # A cgroup with processes cannot hand controllers down, so take the nearest one that does.
    path=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
    while [[ $path == /sys/fs/cgroup/* ]] && ! grep -q 'cpu .*memory.*pids' "$path/cgroup.subtree_control"; do
      path=${path%/*}
    done
    echo "$path"
    return
  fi
  while IFS=: read -r _ controllers path; do
    [[ $controllers ]] || continue
    echo "$(findmnt -fno TARGET -t cgroup -O "$controllers")${path%/}"
  done </proc/self/cgroup
}

# Hands every controller of a v2 cgroup to its children.
delegate() { sed 's/[^ ]\+/+&/g' "$1/cgroup.controllers" >"$1/cgroup.subtree_control"; }

make_cgroup() {
  local file
  mkdir "$1"
  unified_cgroups && return
  for file in cpuset.cpus cpuset.mems; do
    if [[ -e $1/$file ]]; then cat "$1/../$file" >"$1/$file"; fi
  done
}

make_cgroups() {
  local folder
  while read -r folder; do
    make_cgroup "$folder"
    if unified_cgroups; then delegate "$folder"; fi
  done <<<"$CGROUPS"
}

# Moves this shell into a new cgroup inside the cluster's.
join_cgroup() {
  local folder
  while read -r folder; do
    make_cgroup "$folder/$1"
    echo 0 >"$folder/$1/cgroup.procs"
  done <<<"$CGROUPS"
}

# Mounts /sys anew, read-only, with only the cgroups of this cgroup namespace.
mount_own_cgroups() {
  local version=1 controllers
  if unified_cgroups; then version=2; fi
  umount --lazy /sys
  mount -t sysfs -o ro sysfs /sys
  if ((version == 2)); then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo 0 >/sys/fs/cgroup/init/cgroup.procs
    delegate /sys/fs/cgroup
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    [[ $controllers ]] || continue
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done </proc/self/cgroup
}

# Fails while a process is left in one of them.
remove_cgroups() {
  local folder
  while read -r folder; do
    [[ ! -d $folder ]] || find "$folder" -depth -type d -delete || return
  done <<<"$CGROUPS"
}
