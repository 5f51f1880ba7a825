# shellcheck shell=bash
# Pods that send from their first instruction.

pods_that_no_policy_selects_reach_every_receiver() {
  local targets
  start_receivers
  mapfile -t targets < <(receivers "$DENIED")
  run_senders free free none 2 "$BRIEF" "${targets[@]}"
  drain
  prints 12 count_paths received free
  note "$(count received free) of $(count sent free) datagrams arrived"
}

# send_denied BATCH PODS
send_denied() {
  local targets
  mapfile -t targets < <(receivers "$DENIED")
  run_senders fenced "$1" denied "$2" "$BRIEF" "${targets[@]}"
}

# One datagram a family to the outside host's allowed port, and one to its denied port, which shows
# that the pod is isolated: send_once BATCH PODS
send_once() {
  local targets
  mapfile -t targets < <(outside "$ALLOWED" && outside "$DENIED")
  run_senders fenced "$1" allowed "$2" 1 "${targets[@]}"
  assert_no_leak "$1"
}

note_first_datagrams() { note "$(count received "$1" "$ALLOWED") of $(count sent "$1" "$ALLOWED") allowed first datagrams arrived"; }

allowed_datagrams_arrived() { diff <(datagrams sent "$1" "$ALLOWED" | sort) <(datagrams received "$1" "$ALLOWED" | sort); }

a_hundred_denied_pods_leak_nothing() {
  send_denied denied 100
  assert_no_leak denied
}

a_hundred_allowed_pods_lose_no_first_datagram() {
  send_once allowed 100
  within 10 allowed_datagrams_arrived allowed
  note_first_datagrams allowed
}

without_records_new_pods_stay_closed_and_lose_first_datagrams() {
  reconfigure cniResultsDir=
  send_once unrecorded 10
  note_first_datagrams unrecorded
  (($(count received unrecorded "$ALLOWED") < 20))
}

# As on a node that has run no pod. The older pods lose their records, which the agents report.
records_work_in_a_folder_that_kubelet_made() {
  local node
  for node in "${NODES[@]}"; do
    inside "$node" mv /var/lib/cni/results /var/lib/cni/earlier-results
  done
  reconfigure cniResultsDir=/var/lib/cni/results
  for node in "${NODES[@]}"; do
    prints 755 inside "$node" stat -c %a /var/lib/cni/results
  done
  send_once fresh 2
  within 10 allowed_datagrams_arrived fresh
  within 30 prints '4 4' metric podfence_pods_without_record
}

unprotected_new_pods_leak() {
  send_denied leaky 10
  drain
  note_leaks leaky
  at_least 1 count received leaky
  # The policy holds once the address is in the API, so the leak is at the start.
  (($(count received leaky) < $(count sent leaky)))
}
