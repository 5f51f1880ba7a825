# shellcheck shell=bash
# Kinds of pod that closing new pods could break.

# Prints a Job that is never tried again: job NAME NODE ROLE COMMAND...
job() {
  pod default "$@" | jq '{apiVersion: "batch/v1", kind: "Job", metadata,
    spec: {backoffLimit: 0, template: {metadata: {labels: .metadata.labels}, spec}}}'
}

# The servers admit friends by label, so another node's has to learn the Job's address first.
an_allowed_job_connects_at_its_first_try() {
  local node address targets number=0
  mapfile -t targets < <(pod_addresses 8080)
  for node in "${NODES[@]}"; do
    while read -r address; do
      job "job-$((++number))" "$node" friend nc -w 30 "$address" 8080 -e true
    done < <(cat "$STATE"/server-*.addresses)
    job "job-stranger-$node" "$node" stranger probe "${targets[@]}"
  done | create
  kubectl wait --for condition=Complete --timeout 60s jobs --all
  prints 8 grep -c . <(kubectl get jobs -l role=friend -o name)
  prints 8 grep -c ' dropped$' <(kubectl logs -l batch=job,role=stranger)
}

# Prints a pod a node whose hook waits until it has reached both receivers in both families.
hooked() {
  local node
  for node in "${NODES[@]}"; do
    pod fenced "$1-$node" "$node" "$2" sleep 300
  done | jq --arg script "echo $1 >>/talk/hooks
    for address in $(paste -sd ' ' "$STATE/receivers"); do
      timeout 120 sh -c \"until nc -w 1 \$address $ALLOWED -e true; do sleep 0.1; done\" || exit
    done" '.spec.containers[0].lifecycle.postStart.exec.command = ["sh", "-c", $script]'
}

a_post_start_hook_connects_while_another_pod_is_stuck() {
  hooked stuck denied | create
  within 60 prints 2 grep -c stuck "$STATE/talk/hooks"
  hooked hooked allowed | create
  kubectl -n fenced wait --for condition=Ready --timeout 60s pods -l batch=hooked
  # kubelet reports no address while a hook runs.
  prints 'Pending Pending ' kubectl -n fenced get pods -l batch=stuck \
    -o 'jsonpath={range .items[*]}{.status.phase}{.status.podIP} {end}'
  # Only the policy held them.
  kubectl -n fenced label --overwrite pods -l batch=stuck role=allowed
  kubectl -n fenced wait --for condition=Ready --timeout 60s pods -l batch=stuck
  dismiss hooked
  dismiss stuck
}

a_static_pod_gets_its_own_policies() {
  local node targets
  mapfile -t targets < <(receivers "$DENIED" && receivers "$ALLOWED")
  for node in "${NODES[@]}"; do
    senders fenced static allowed "$node" "$node" "$ENDLESS" "${targets[@]}" >"$STATE/static.json"
    mv "$STATE/static.json" "$STATE/node-$node-static/"
  done
  within 60 prints 12 count_paths received static "$ALLOWED"
  sends_more static $((24 * BRIEF))
  within 20 prints '0 0' metric podfence_unknown_sandboxes
  prints '0 0' metric podfence_pods_without_record
  rm "$STATE"/node-?-static/static.json
  within 60 prints 0 senders_running static
  assert_no_leak static
}
