# shellcheck shell=bash
# Addresses in a node's pod range that are no pod's.

# range_address FAMILY NODE LAST_PART
range_address() { tunnel_address "$1" "$2" | sed "s/\.0\$/./; s/\$/$3/"; }

# The tunnel's and the gateway's, which are flannel's .0 and .1.
own_addresses() {
  local family
  for family in "${FAMILIES[@]}"; do
    tunnel_address "$family" "$1"
    range_address "$family" "$1" 1
  done
}

# Routes an address of each node's range to the outside host, and has the other node's pod send to it.
send_to_unknown_addresses() {
  local node family address
  for node in "${NODES[@]}"; do
    for family in "${FAMILIES[@]}"; do
      address=$(range_address "$family" "$node" 254)
      ip address replace "$address" dev hub
      on "$node" ip route replace "$address" via "$(host_address "$family" "$HUB")"
      kubectl -n free exec "receiver-$((3 - node))" -- talk send /talk "$1-$node" 1 "$(at "$DENIED" <<<"$address")"
    done
  done
}

the_nodes_own_addresses_are_no_unknown_pods() {
  local node address target targets
  prints '1 1' metric podfence_closure_active
  send_to_unknown_addresses unknown
  assert_no_leak unknown

  for node in "${NODES[@]}"; do
    daemon "talk-$node" nsenter --net="/run/netns/node-$node" "$OUT/talk" listen "$STATE/talk" "$ALLOWED"
    within 20 on "$node" grep -i ":$(printf %X "$ALLOWED") " /proc/net/udp6
  done
  # From each pod to both nodes.
  mapfile -t targets < <({ own_addresses 1 && own_addresses 2; } | at "$ALLOWED")
  for node in "${NODES[@]}"; do
    kubectl -n free exec "receiver-$node" -- talk send /talk "own-$node" 1 "${targets[@]}"
  done
  within 20 prints 16 count received own
  # From each of those addresses to the server on its node, which has to answer.
  for node in "${NODES[@]}"; do
    for address in $(own_addresses "$node"); do
      if [[ $address == *:* ]]; then target=:; else target=.; fi
      target=$(grep -F "$target" "$STATE/server-$node.addresses")
      prints open fetch on "$node" curl --interface "$address" "$(url "$target" 8080)/ready"
    done
  done
  # From each node to the other's pod, which sees the tunnel's address.
  mapfile -t targets < <(receiver_pods "$ALLOWED")
  for node in "${NODES[@]}"; do
    on "$node" "$OUT/talk" send "$STATE/talk" "node-$node" 1 "${targets[@]}"
  done
  within 20 prints 8 count received node
}

unprotected_unknown_addresses_are_open() {
  send_to_unknown_addresses leakyunknown
  within 20 prints 4 count received leakyunknown
}
