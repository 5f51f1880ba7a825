# shellcheck shell=bash
# A rolling update under traffic.

# Runs a command while the four clients probe port 8080 of both servers without a pause.
under_traffic() {
  local client targets streams=() status=0
  mapfile -t targets < <(pod_addresses 8080)
  for client in {friend,stranger}-{1,2}; do
    kubectl exec "$client" -- traffic "${targets[@]}" >"$STATE/$client.traffic" &
    streams+=($!)
    within 20 kubectl exec "$client" -- test -e /tmp/started
  done
  "$@" || status=$?
  for client in {friend,stranger}-{1,2}; do
    # This fails if the traffic ended before the command did.
    kubectl exec "$client" -- mv /tmp/started /tmp/stop
  done
  wait "${streams[@]}"
  return "$status"
}

# Prints the different outcomes that a role's probes had, and then how many probes there were.
outcomes() { awk '$1 != "resent" { $1 = ""; print substr($0, 2) }' "$STATE/$1"-?.traffic | sort -u; }
probes() { cat "$STATE/$1"-?.traffic | grep -vc ^resent; }

restart_agents() { kubectl -n podfence rollout restart daemonset/podfence && await_agents; }

traffic_passes_before_the_install() {
  under_traffic sleep 1
  prints open outcomes stranger
}

a_rolling_update_leaks_nothing_and_loses_nothing() {
  local node before=() after
  for node in "${NODES[@]}"; do
    before[node]=$(agent_on "$node")
  done
  under_traffic restart_agents
  for node in "${NODES[@]}"; do
    after=$(agent_on "$node")
    [[ $after && $after != *"${before[node]}"* ]]
    prints 'resent 0' tail -1 "$STATE/friend-$node.traffic"
  done
  prints open outcomes friend
  prints dropped outcomes stranger
  note "$(probes friend) allowed connections, with no SYN sent twice; $(probes stranger) denied, of which none passed"
}
