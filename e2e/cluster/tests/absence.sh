# shellcheck shell=bash
# Pods that start while no agent runs.

# The hub's PID namespace holds the nodes' processes, and no others.
agent_processes() { pgrep --full '^podfence agent$' || (($? == 1)); }

place_agents() {
  kubectl -n podfence patch daemonset podfence -p "{\"spec\": {\"template\": {\"spec\": {\"nodeSelector\": {\"absent\": $1}}}}}"
}

agents_to_keep() { kubectl -n podfence get pods -o json | jq '[.items[] | select(.metadata.deletionTimestamp | not)] | length'; }

# The agents are frozen first, so that they see no SIGTERM while their pods are taken from kubelet,
# which would start them again.
kill_agents() {
  local agents
  mapfile -t agents < <(agent_processes)
  ((${#agents[@]} == 2))
  kill -STOP "${agents[@]}"
  place_agents '"true"'
  within 30 prints 0 agents_to_keep
  kill -KILL "${agents[@]}"
  within 60 prints '' kubectl -n podfence get pods -o name
  prints '' agent_processes
}

bring_agents_back() {
  place_agents null
  await_agents
}

# start_allowed BATCH FIRST LAST
start_allowed() {
  local targets
  mapfile -t targets < <(receivers "$DENIED" && outside "$ALLOWED")
  senders fenced "$1" allowed "$2" "$3" "$ENDLESS" "${targets[@]}" | create
}

# Waits until the API has had their addresses for a while: await_senders BATCH PODS
await_senders() {
  kubectl -n fenced wait --for condition=Ready --timeout 60s pods -l "batch=$1"
  within 20 prints "$2" count_pods sent "$1"
  sends_more "$1" $((400 * $2))
  prints '' agent_processes
}

pods_leak_nothing_while_the_agent_is_killed_and_away() {
  trap bring_agents_back EXIT
  start_allowed away 1 6
  within 60 at_least 1 count sent away
  start_allowed away 7 12
  kill_agents
  start_allowed away 13 20
  await_senders away 20
  bring_agents_back
  within 30 prints 40 count_paths received away "$ALLOWED"
  dismiss away
  assert_no_leak away
}

unprotected_pods_leak_while_the_agent_is_away() {
  trap bring_agents_back EXIT
  kill_agents
  start_allowed leakyaway 1 2
  await_senders leakyaway 2
  prints 12 count_paths received leakyaway "$DENIED"
  dismiss leakyaway
  note "$(count received leakyaway "$DENIED") denied datagrams arrived from 2 pods"
}

# Runs the unit's command with the unit's one capability, from the image's binary.
run_boot_unit() {
  local command
  read -ra command < <(sed -n "s|\${PODFENCE_POD_CIDRS}|$(pod_range 4 "$1"),$(pod_range 6 "$1")|; s|^ExecStart=||p" \
    manifests/systemd/podfence-close.service)
  on "$1" setpriv --bounding-set -all,+net_admin --no-new-privs "$OUT/unpacked${command[0]}" "${command[@]:1}"
}

# A node without agent and table stands for one that has just booted.
the_boot_unit_closes_pods_until_an_agent_takes_over() {
  local node
  trap bring_agents_back EXIT
  kill_agents
  for node in "${NODES[@]}"; do
    on "$node" nft delete table inet podfence
  done
  start_allowed unclosed 1 2
  within 60 prints 12 count_paths received unclosed "$DENIED"
  dismiss unclosed
  for node in "${NODES[@]}"; do
    run_boot_unit "$node"
  done
  start_allowed booted 1 4
  await_senders booted 4
  prints 0 count received booted
  bring_agents_back
  within 30 prints 8 count_paths received booted "$ALLOWED"
  dismiss booted
  assert_no_leak booted
  note "without the unit, $(count received unclosed "$DENIED") arrived from 2 pods"
}
