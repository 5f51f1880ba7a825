# shellcheck shell=bash
# The plain manifests, from the doctor's Job to the uninstall.

policies_do_nothing_before_the_install() {
  policies friends
  assert_removed
  within 30 verdicts open cluster_ips
}

job_has_ended() { kubectl -n podfence get job podfence-doctor -o json | jq -e '.status | .succeeded // .failed'; }

the_doctor_job_succeeds_before_the_install() {
  kubectl apply -f manifests/doctor.yaml
  within 60 job_has_ended
  kubectl -n podfence logs job/podfence-doctor
  prints 1 kubectl -n podfence get job podfence-doctor -o 'jsonpath={.status.succeeded}'
  prints '' nodes_with_table
  kubectl delete -f manifests/doctor.yaml -l app.kubernetes.io/component=doctor
}

policies_are_enforced_after_the_install() {
  kubectl apply -f manifests/install.yaml
  await_agents
  # Ready means enforcing, so there is no second try.
  verdicts enforced pod_addresses
}

status_shows_each_local_pod_through_kubectl_exec() {
  local node agent
  for node in "${NODES[@]}"; do
    agent=$(agent_on "$node")
    kubectl -n podfence exec "$agent" -- podfence status | tee "$STATE/status"
    grep "server-$node.*servers-admit-friends" "$STATE/status"
    kubectl -n podfence exec "$agent" -- podfence status -o json >"$STATE/status"
    prints "node-$node true" jq -r '"\(.node) \(.ready)"' "$STATE/status"
    prints "friend-$node 2 false true,server-$node 2 true false,stranger-$node 2 false false" jq -r \
      '[.pods[] | "\(.name) \(.addresses | length) \(.ingress.isolated) \(.egress.isolated)"] | sort | join(",")' \
      "$STATE/status"
  done
}

doctor_passes_through_kubectl_exec() {
  local node
  for node in "${NODES[@]}"; do
    kubectl -n podfence exec "$(agent_on "$node")" -- podfence doctor --bundle >"$OUT/logs/bundle-$node.log"
    grep 'table inet podfence' "$OUT/logs/bundle-$node.log"
  done
}

the_plain_uninstall_leaves_no_table() {
  policies friends
  assert_enforced
  kubectl apply -f manifests/uninstall.yaml
  await_agents
  prints '' nodes_with_table
  kubectl delete -f manifests/uninstall.yaml --timeout 120s
  assert_removed
  assert_no_objects
}
