# shellcheck shell=bash
# The commands of a workstation, which has only a kubeconfig.

podfence() { "$OUT/unpacked/usr/local/bin/podfence" "$@"; }

# Prints the outcomes of a pod's probes of both servers in both families: try_servers POD PORT
try_servers() {
  local targets
  mapfile -t targets < <(pod_addresses "$2")
  kubectl exec "$1" -- probe "${targets[@]}" | cut -d ' ' -f 2- | sort -u
}

# Prints each distinct line that a jq expression makes of the JSON flows on standard input.
summary() { jq -r "$1" | sort -u | paste -sd ,; }

followed() { summary "$1" <"$STATE/followed"; }

# Counts the processes that relay flows to a workstation.
relays() { { grep -las 'flows.--rela[y]' /proc/[0-9]*/cmdline || true; } | wc -l; }

a_denied_connection_shows_on_the_workstation_with_names_in_both_families() {
  local follower began probing
  "$OUT/unpacked/usr/local/bin/podfence" flows --follow --port 8099 -o json >"$STATE/followed" &
  follower=$!
  within 20 prints 2 relays
  began=$(date +%s%3N)
  try_servers stranger-1 8099 >"$STATE/outcomes" &
  probing=$!
  while (($(wc -l <"$STATE/followed") < 4 && $(date +%s%3N) - began < 20000)); do sleep 0.01; done
  note "all four were shown $(($(date +%s%3N) - began)) ms after the start of kubectl exec"
  wait "$probing"
  prints dropped cat "$STATE/outcomes"
  prints 'denied ingress default/stranger-1 TCP isolated default/servers-admit-friends' \
    followed '"\(.verdict) \(.direction) \(.source.namespace)/\(.source.pod) \(.protocol) \(.cause) \(.policies[])"'
  prints 'node-1 server-1 false,node-1 server-1 true,node-2 server-2 false,node-2 server-2 true' \
    followed '"\(.node) \(.destination.pod) \(.destination.address | contains(":"))"'
  kill "$follower"
  within 20 prints 0 relays

  # Only the workstation knows another node's address.
  kubectl exec friend-1 -- probe "$(host_address 4 2)/8098"
  podfence flows --pod default/friend-1 --port 8098 | grep "node-1 denied egress .* -> node node-2 .* TCP/8098"
}

# Runs the shell block of that number in the audit page.
documented() { eval "$(awk -v wanted="$1" '/^```/ { inside = /sh$/ && ++seen == wanted; next } inside' docs/audit.md)"; }

the_documented_way_from_audit_to_enforcement_works() {
  policies
  documented 1
  prints open try_servers friend-1 8080
  prints open try_servers stranger-2 8080
  podfence status --all-nodes | grep -c 'default/servers-admit-friends is audited' | grep -x 2
  documented 2 | tee "$STATE/audited"
  prints 4 grep -c 'audit ingress default/stranger-2 .* TCP/8080: no rule of default/servers-admit-friends' "$STATE/audited"
  prints 4 grep -c . "$STATE/audited"
  documented 3
  # There is no second try.
  prints dropped try_servers stranger-2 8080
  prints open try_servers friend-1 8080
}

after_wait_no_probe_sees_the_old_policy() {
  policies
  podfence wait
  verdicts open pod_addresses
  policies friends
  podfence wait
  verdicts enforced pod_addresses
}

fails_saying() {
  local said
  if said=$("${@:2}" 2>&1); then return 1; fi
  grep "$1" <<<"$said"
}

a_paused_node_and_one_with_no_agent_fail_wait() {
  kubectl -n podfence exec "$(agent_on 2)" -- podfence pause --for 5m
  podfence status --all-nodes -o json >"$STATE/status"
  prints 'node-1 enforcing,node-2 paused' summary '.nodes[] | "\(.node) \(.status.mode)"' <"$STATE/status"
  fails_saying 'node-2: PAUSED' podfence wait --timeout 4s
  podfence wait --allow-audit
  kubectl -n podfence exec "$(agent_on 2)" -- podfence resume
  podfence wait
  fails_saying 'node-1: it has no running agent' podfence wait --timeout 2s --agent-namespace default
  fails_saying 'no node matches' podfence wait --node-selector absent
}

the_alerts_pass_their_tests() {
  promtool check rules manifests/chart/files/alerts.yaml
  promtool test rules manifests/alerts.test.yaml
}

has_data() { query "$1" | grep -v NaN | grep '='; }

# shellcheck disable=SC2016 # The variables are Grafana's.
each_query_of_the_dashboard_returns_data() {
  local queries each
  daemon dashboard prometheus --config.file e2e/cluster/config/prometheus.yaml --storage.tsdb.path "$STATE/dashboard"
  within 60 prints 'node-1=1 node-2=1' query podfence_enforcing
  policies
  policies friends
  podfence wait
  verdicts enforced pod_addresses
  mapfile -t queries < <(jq -r '.panels[].targets[].expr' manifests/chart/files/dashboard.json |
    sed 's/\$node/.*/g; s/\$__rate_interval\|\$__range/2m/g')
  ((${#queries[@]} > 10))
  for each in "${queries[@]}"; do
    within 20 has_data "$each"
  done
  within 20 has_data 'sum(podfence_denied_packets_total{pod_namespace="default"}) > 0'
  within 20 has_data 'sum(podfence_rule_connections_total{policy="servers-admit-friends"}) > 0'
  kill "$(<"$STATE/dashboard.pid")"
}
