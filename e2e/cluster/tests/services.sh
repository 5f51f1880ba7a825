# shellcheck shell=bash
# podfence beside kube-proxy, the portmap plugin and kubelet.

proxy_says() { on "$1" curl -fsS --max-time 5 "http://127.0.0.1:10249/$2"; }

cluster_ips_give_the_verdicts_of_pod_addresses() {
  prints iptables proxy_says 1 proxyMode
  prints nftables proxy_says 2 proxyMode
  verdicts enforced pod_addresses
  verdicts enforced cluster_ips
}

has_ended() { ! kill -0 "$1"; }

nft_lists_the_ruleset_and_kube_proxy_syncs_beside_the_table() {
  local node proxy address
  for node in "${NODES[@]}"; do
    on "$node" nft list ruleset >"$STATE/ruleset"
    grep servers-admit-friends "$STATE/ruleset"
    on "$node" nft --json list ruleset | jq -e 'any(.nftables[]; .table.name == "podfence")'
  done
  # A kube-proxy that starts with the table there must write a Service that its forerunner never saw.
  proxy=$(<"$STATE/kube-proxy-2.pid")
  kill "$proxy"
  within 30 has_ended "$proxy"
  kubectl expose pod server-1 --name late --port 80 --target-port 8080
  start_proxy 2
  address=$(kubectl get service late -o 'jsonpath={.spec.clusterIP}')
  within 30 prints "$address/80 open" kubectl exec friend-2 -- probe "$address/80"
  prints "$address/80 dropped" kubectl exec stranger-2 -- probe "$address/80"
}

# Probes each server from outside the cluster, through its own node and in both families:
# from_outside CLIENT VERDICT masqueraded|local|host-port...
from_outside() {
  local node family way outcomes
  local -A ports
  outcomes=$(
    for node in "${NODES[@]}"; do
      ports=([masqueraded]=3000$node [local]=3001$node [host-port]=18080)
      for family in "${FAMILIES[@]}"; do
        for way in "${@:3}"; do
          echo "node-$node IPv$family $way $(fetch curl --interface "$(host_address "$family" "$1")" \
            "$(url "$(host_address "$family" "$node")" "${ports[$way]}")/ready")" &
        done
      done
    done
  )
  echo "$outcomes"
  prints $((4 * ($# - 2))) grep -c " $2\$" <<<"$outcomes"
}

deny_all_blocks_node_ports_and_host_ports() {
  policies
  within 20 from_outside "$CLIENT" open masqueraded local host-port
  policies deny-all
  within 20 from_outside "$CLIENT" dropped masqueraded local host-port
}

an_ip_block_sees_the_client_of_a_local_service() {
  policies
  within 20 from_outside "$OTHER_CLIENT" open local
  policies deny-all one-client
  within 20 from_outside "$OTHER_CLIENT" dropped local
  within 20 from_outside "$CLIENT" open local
  from_outside "$OTHER_CLIENT" dropped local
}

kubelet_probes_pass_under_deny_all() {
  local node address user
  policies
  within 20 from_outside "$CLIENT" open host-port
  policies deny-all
  within 20 from_outside "$CLIENT" dropped host-port
  # kubelet probes a pod's first address, which is IPv4 on one node and IPv6 on the other.
  [[ $(head -1 "$STATE/server-1.addresses") == *.* && $(head -1 "$STATE/server-2.addresses") == *:* ]]
  for node in "${NODES[@]}"; do
    kubectl exec "server-$node" -- rm /www/ready
  done
  kubectl wait --for condition=Ready=false --timeout 30s pods -l role=server
  for node in "${NODES[@]}"; do
    kubectl exec "server-$node" -- touch /www/ready
  done
  kubectl wait --for condition=Ready --timeout 30s pods -l role=server

  for node in "${NODES[@]}"; do
    while read -r address; do
      for user in 0 65534; do
        prints open fetch on "$node" setpriv --reuid "$user" curl "$(url "$address" 8080)/ready"
      done
    done <"$STATE/server-$node.addresses"
  done
}
