# shellcheck shell=bash
# The Helm chart. The API server goes by a name here, which the static binary has to resolve.

release() {
  helm "$1" podfence manifests/chart -n podfence --set "apiServer=https://$API_NAME:6443" "${@:2}"
  await_agents
}

reconfigure() { release upgrade --set "maxUnavailable=100%,$1"; }

the_chart_enforces() {
  release install --create-namespace --set countRules=true,dashboard.enabled=true
  kubectl -n podfence get daemonset podfence -o yaml | grep "$API_NAME"
  assert_enforced
}

# The tests named `unprotected_` run after this. They are the controls of those before it.
the_chart_turns_closure_records_and_revocation_off() {
  reconfigure cniResultsDir=,newPods=open,revokeConnections=false
  prints '0 0' metric podfence_closure_active
}

cleanup_mode_leaves_no_table() {
  release upgrade --set mode=cleanup
  assert_removed
}

helm_uninstall_leaves_no_table() {
  release upgrade --set mode=enforce
  assert_enforced
  helm uninstall podfence -n podfence --timeout 120s
  assert_removed
  assert_no_objects
}
