# shellcheck shell=bash
# Pods that run talk.rs, and the counts of what they sent and what arrived. The receivers are a
# host outside the cluster and a pod on each node. objects/talkers.yaml has the policies.

readonly DENIED=7000 ALLOWED=7001
# Two seconds of sending outlast the way of a new pod's address into the API. ENDLESS is five minutes.
# shellcheck disable=SC2034 # The tests use them.
readonly BRIEF=100 ENDLESS=15000

# Prints a pod that has the folder of the counts at /talk: pod NAMESPACE NAME NODE ROLE COMMAND...
# Its batch is its name up to the first dash.
pod() {
  local command
  printf -v command '"%s",' "${@:5}"
  cat <<EOT
{"apiVersion": "v1", "kind": "Pod",
 "metadata": {"namespace": "$1", "name": "$2", "labels": {"role": "$4", "batch": "${2%%-*}"}},
 "spec": {"nodeName": "node-$3", "restartPolicy": "Never", "terminationGracePeriodSeconds": 2,
  "automountServiceAccountToken": false, "enableServiceLinks": false,
  "volumes": [{"name": "talk", "hostPath": {"path": "$STATE/talk"}}],
  "containers": [{"name": "main", "image": "localhost/busybox:test", "command": [${command%,}],
   "volumeMounts": [{"name": "talk", "mountPath": "/talk"}]}]}}
EOT
}

# Prints the pods BATCH-FIRST to BATCH-LAST, on the two nodes in turn:
# senders NAMESPACE BATCH ROLE FIRST LAST ROUNDS TARGET...
senders() {
  local number
  for number in $(seq "$4" "$5"); do
    pod "$1" "$2-$number" $((2 - number % 2)) "$3" talk send /talk "$2-$number" "${@:6}"
  done
}

create() { kubectl create --validate=false -f - >/dev/null; }
dismiss() { kubectl delete pods --all-namespaces -l "batch=$1" --wait=false >/dev/null; }
addresses_of() { kubectl -n "$1" get pod "$2" -o json | jq -r '.status.podIPs[]?.ip'; }

# Turns lines of addresses into targets: at PORT
at() { sed "s/.*:.*/[&]/; s/\$/:$1/"; }
outside() { printf '%s\n' "$(host_address 4 "$CLIENT")" "$(host_address 6 "$CLIENT")" | at "$1"; }
receiver_pods() { at "$1" <"$STATE/receivers"; }
receivers() { outside "$1" && receiver_pods "$1"; }

start_receivers() {
  local node
  mkdir "$STATE/talk"
  touch "$STATE"/talk/{sent,received,streamed}
  daemon talk "$OUT/talk" listen "$STATE/talk" "$DENIED" "$ALLOWED"
  kubectl create -f e2e/cluster/objects/talkers.yaml
  within 60 kubectl -n free get serviceaccount default
  within 60 kubectl -n fenced get serviceaccount default
  for node in "${NODES[@]}"; do
    pod free "receiver-$node" "$node" "receiver-$node" talk listen /talk "$DENIED" "$ALLOWED"
  done | create
  kubectl -n free wait --for condition=Ready --timeout 60s pods --all
  for node in "${NODES[@]}"; do
    addresses_of free "receiver-$node"
  done >"$STATE/receivers"
  prints 4 grep -c . "$STATE/receivers"
}

# Prints a batch's datagrams, to one port or to any: datagrams sent|received BATCH [PORT]
datagrams() { grep "^$2-[^ ]* [^ ]* [^ ]*:${3:-[0-9]*} " "$STATE/talk/$1" || (($? == 1)); }
count() { datagrams "$@" | wc -l; }
# Each counts the different ones among those datagrams. A path is a pod, its address and a target.
count_pods() { datagrams "$@" | cut -d' ' -f1 | sort -u | wc -l; }
count_paths() { datagrams "$@" | cut -d' ' -f1-3 | sort -u | wc -l; }

# at_least NUMBER COMMAND...
at_least() {
  local said
  said=$("${@:2}") || return
  ((said >= $1)) || {
    echo "expected at least $1, got $said" >&2
    return 1
  }
}

# Starts senders twenty at a time, and awaits their last datagram:
# run_senders NAMESPACE BATCH ROLE PODS ROUNDS TARGET...
run_senders() {
  local first last
  for first in $(seq 1 20 "$4"); do
    last=$((first + 19 < $4 ? first + 19 : $4))
    senders "$1" "$2" "$3" "$first" "$last" "${@:5}" | create
    within 120 prints "$last" count_pods sent "$2"
  done
  within 60 prints $(($4 * $5 * ($# - 5))) count sent "$2"
}

# Shows that every receiver still counts, and has read what was sent before now.
drain() {
  local batch=drain$SRANDOM targets
  mapfile -t targets < <(receivers "$DENIED" && receivers "$ALLOWED")
  kubectl -n free exec receiver-1 -- talk send /talk "$batch-1" 1 "${targets[@]}"
  within 20 prints 12 count received "$batch"
}

note_leaks() {
  note "$(count_pods sent "$1") pods sent $(count sent "$1" "$DENIED") denied datagrams," \
    "and $(count received "$1" "$DENIED") arrived"
}

# Waits until a batch has sent so many more datagrams.
sends_more() { within 60 at_least $(($(count sent "$1") + $2)) count sent "$1"; }

assert_no_leak() {
  drain
  note_leaks "$1"
  at_least 1 count sent "$1" "$DENIED"
  datagrams received "$1" "$DENIED" | sed -n 1,10p
  prints 0 count received "$1" "$DENIED"
}
