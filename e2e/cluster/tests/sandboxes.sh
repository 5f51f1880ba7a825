# shellcheck shell=bash
# Sandboxes that the API describes wrongly: one that outlives its pod, and one that is made anew.

# The hub's PID namespace holds the nodes' processes, and no others.
senders_running() { pgrep --count --full "^talk send /talk $1-" || (($? == 1)); }

# Starts a pod a node that sends to both ports until it is stopped, and waits until the agents
# know both: start_endless BATCH
start_endless() {
  local targets
  mapfile -t targets < <(receivers "$DENIED" && receivers "$ALLOWED")
  senders fenced "$1" allowed 1 2 "$ENDLESS" "${targets[@]}" | jq '.spec.restartPolicy = "Always"' | create
  kubectl -n fenced wait --for condition=Ready --timeout 60s pods -l "batch=$1"
  within 20 prints 12 count_paths received "$1" "$ALLOWED"
}

# For a control: waits until a batch has stopped leaking, and prints how much it has leaked.
settled_leaks() {
  within 20 has_stopped_leaking "$1"
  count received "$1" "$DENIED"
}

has_stopped_leaking() {
  local before
  before=$(count received "$1" "$DENIED")
  sends_more "$1" 500 && prints "$before" count received "$1" "$DENIED"
}

force_delete() {
  local before
  kubectl -n fenced delete pods -l "batch=$1" --force --grace-period 0 --wait=false
  before=$(count sent "$1" "$DENIED")
  within 60 prints 0 senders_running "$1"
  at_least $((before + 1)) count sent "$1" "$DENIED"
  note "$(($(count sent "$1" "$DENIED") - before)) denied datagrams were sent after the pods had left the API"
}

a_force_deleted_pod_leaks_nothing() {
  start_endless forced
  force_delete forced
  assert_no_leak forced
}

# Kills the process that holds each sandbox, whereupon kubelet makes a new one with new addresses.
renew_sandboxes() {
  local node uid sandbox
  for node in "${NODES[@]}"; do
    uid=$(kubectl -n fenced get pod "$1-$node" -o 'jsonpath={.metadata.uid}')
    sandbox=$(inside "$node" ctr -n k8s.io containers list --quiet \
      "labels.\"io.kubernetes.pod.uid\"==$uid,labels.\"io.cri-containerd.kind\"==sandbox")
    inside "$node" ctr -n k8s.io tasks kill --signal SIGKILL "$sandbox"
  done
  # Twelve paths from the old addresses, and twelve from the new.
  within 90 prints 24 count_paths received "$1" "$ALLOWED"
}

a_new_sandbox_leaks_nothing_and_gets_what_is_allowed() {
  start_endless renewed
  renew_sandboxes renewed
  sends_more renewed $((24 * BRIEF))
  dismiss renewed
  assert_no_leak renewed
}

unprotected_pods_leak_from_a_new_sandbox_and_a_force_delete() {
  local start renewed
  start_endless stale
  start=$(settled_leaks stale)
  renew_sandboxes stale
  renewed=$(settled_leaks stale)
  ((renewed > start))
  force_delete stale
  at_least $((renewed + 1)) count received stale "$DENIED"
  note "$((renewed - start)) denied datagrams arrived from the new sandboxes," \
    "and $(($(count received stale "$DENIED") - renewed)) from the force delete on"
}
