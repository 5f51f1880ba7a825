# shellcheck shell=bash
# Open connections through ClusterIPs, on which both ends keep writing.

# Opens eight: from a pod on each node to each receiver's Service in each family.
open_streams() {
  local node targets
  for node in "${NODES[@]}"; do
    sed "s/NODE/$node/g" e2e/cluster/objects/receiver.yaml | kubectl apply -f -
  done
  mapfile -t targets < <(printf '%s\n' 10.96.2.{1,2} fd00:96::20{1,2} | at 71)
  within 30 new_connections open
  : >"$STATE/talk/streamed"
  for node in "${NODES[@]}"; do
    pod fenced "$1-$node" "$node" allowed talk stream /talk "$1-$node" "${targets[@]}"
  done | create
  within 60 prints 16 flowing
}

# new_connections VERDICT
new_connections() {
  local node
  for node in "${NODES[@]}"; do
    kubectl exec "stranger-$node" -- probe {10.96.2.{1,2},fd00:96::20{1,2}}/71 &
  done | prints 8 grep -c " $1\$"
}

# Prints in how many directions of the connections something arrives within a second.
flowing() {
  local before
  before=$(wc -l <"$STATE/talk/streamed")
  sleep 1
  tail -n "+$((before + 1))" "$STATE/talk/streamed" | cut -d' ' -f1-3 | sort -u | wc -l
}

deny_ingress() { kubectl -n free create -f e2e/cluster/objects/deny-ingress.yaml; }
allow_ingress() { kubectl -n free delete --ignore-not-found -f e2e/cluster/objects/deny-ingress.yaml; }

# The senders never connect again, so what flows afterwards is the old connections.
a_connection_through_a_service_is_cut_and_goes_on() {
  trap allow_ingress EXIT
  open_streams stream

  deny_ingress
  within 20 prints 0 flowing
  prints 0 flowing
  allow_ingress
  within 60 prints 16 flowing

  kubectl -n fenced label --overwrite pods -l batch=stream role=denied
  within 20 prints 0 flowing
  prints 0 flowing
  kubectl -n fenced label --overwrite pods -l batch=stream role=allowed
  within 60 prints 16 flowing

  dismiss stream
}

unprotected_connections_outlive_a_denial() {
  trap allow_ingress EXIT
  open_streams leakystream
  deny_ingress
  within 20 new_connections dropped
  within 5 prints 16 flowing
  dismiss leakystream
}
