#!/bin/busybox sh
# shellcheck shell=dash
# Runs the function that $STEP names, and then cuts the power: nothing is written out that was not synced.
set -eu
trap 'stty opost <&1; reboot -nf' EXIT
stty -opost <&1
readonly STATE=/var/lib/kubelet/plugins/podfence

fail() {
  echo "FAILED: $*"
  systemctl --no-pager status podfence-boot.service || true
  exit 1
}

within_a_minute() {
  for _ in $(seq 60); do
    "$@" && return
    sleep 1
  done
  fail "not within a minute: $*"
}

# Prints how many pings of each family a namespace has received since the pods started.
arrived() { /usr/bin/ip netns exec "$1" /usr/bin/nft list counters | awk '$1 == "packets" { print $2 }' | xargs; }

is_reached() { arrived "$1" | grep -qE '^[1-9][0-9]* [1-9][0-9]*$'; }

expect_open() {
  within_a_minute is_reached outside
  within_a_minute is_reached neighbour
  echo "$1: $(arrived outside) arrived outside, and $(arrived neighbour) at the neighbour"
}

expect_closed() {
  sleep 5
  [ "$(pidof busybox | wc -w)" -ge 4 ] || fail "$1: the pod does not send"
  [ "$(arrived outside) $(arrived neighbour)" = "0 0 0 0" ] ||
    fail "$1: $(arrived outside) arrived outside, and $(arrived neighbour) at the neighbour"
  echo "$1: nothing arrived"
}

expect_no_trace() {
  [ -z "$(find /etc/systemd -name 'podfence*')$(/usr/bin/nft list tables)" ] || fail "the unit or a table is left"
}

# As the DaemonSet's pod does.
start_agent() {
  /usr/bin/modprobe br_netfilter
  podfence install-boot-unit --state-dir "$STATE"
  podfence agent -f /test/cluster.yaml --node-name node --state-dir "$STATE" --cni-results-dir '' --log-level error &
  agent=$!
  within_a_minute is_covered
}

is_covered() {
  wget -qO- http://127.0.0.1:20245/metrics 2>/dev/null | grep -qx 'podfence_boot_covered 1'
}

stop_agent() {
  kill "$agent"
  wait "$agent"
}

without_the_unit() {
  expect_open "without the unit"
  start_agent
}

with_the_unit() {
  expect_closed "after a power cut"
  sleep 330
  expect_closed "with no agent for more than five minutes"
  /usr/bin/nft flush ruleset
  expect_open "without the tables"
  systemctl restart kubelet.service
  expect_closed "after a restart of kubelet"

  start_agent
  within_a_minute is_reached outside
  [ "$(arrived neighbour)" = "0 0" ] || fail "the hand-over let $(arrived neighbour) through"
  echo "with the agent: $(arrived outside) arrived outside as allowed, and nothing at the neighbour"
  stop_agent

  rm "$STATE/state.json"
  systemctl restart kubelet.service
  expect_no_trace
  expect_open "without the state"

  # k3s's installer puts its unit here.
  systemctl --quiet disable kubelet.service
  cp /usr/lib/systemd/system/kubelet.service /etc/systemd/system/k3s.service
  systemctl --quiet enable k3s.service
  sync
  start_agent
}

with_k3s() {
  expect_closed "under k3s.service"
  # As k3s-uninstall.sh does.
  systemctl --quiet disable k3s.service
  rm -r /etc/systemd/system/k3s.service /var/lib/kubelet
  sync
}

after_k3s_uninstall() {
  expect_no_trace
  systemctl start kubelet.service
  expect_open "after the uninstall"
}

"${STEP:?}"
echo "passed: $STEP"
