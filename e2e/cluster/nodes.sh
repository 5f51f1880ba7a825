# shellcheck shell=bash
# Registers and starts the nodes.
#   node-1: pods on a bridge, kube-proxy in iptables mode, IPv4 first
#   node-2: pods on routed veths, kube-proxy in nftables mode, IPv6 first

readonly NODES=(1 2)

cni_config() {
  local plugin='{"type": "ptp"}'
  (($1 == 2)) || plugin='{"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true}'
  jq -n --argjson plugin "$plugin" --arg v4 "$(pod_range 4 "$1")" --arg v6 "$(pod_range 6 "$1")" '{
    cniVersion: "1.0.0",
    name: "pods",
    plugins: [
      $plugin + {mtu: 1430, ipam: {
        type: "host-local",
        ranges: [[{subnet: $v4}], [{subnet: $v6}]],
        routes: [{dst: "0.0.0.0/0"}, {dst: "::/0"}]
      }},
      {type: "portmap", capabilities: {portMappings: true}}
    ]
  }'
}

start_proxy() {
  local mode=iptables
  (($1 == 1)) || mode=nftables
  daemon "kube-proxy-$1" nsenter --net="/run/netns/node-$1" kube-proxy --kubeconfig "$STATE/proxy.conf" \
    --hostname-override "node-$1" --proxy-mode "$mode" --cluster-cidr "$CLUSTER_CIDRS" \
    --conntrack-max-per-core 0 --oom-score-adj 0
}

start_node() {
  local node=$1 addresses
  addresses=$(host_address 4 "$node"),$(host_address 6 "$node")
  ((node == 1)) || addresses=${addresses#*,},${addresses%,*}
  wire_node "$node"
  kubeconfig "node-$node" "/O=system:nodes/CN=system:node:node-$node"
  cni_config "$node" >"$STATE/node-$node.conflist"
  kubectl create -f - >/dev/null <<EOT
apiVersion: v1
kind: Node
metadata: {name: node-$node, annotations: {flannel.alpha.coreos.com/backend-type: vxlan}}
spec: {podCIDRs: ["$(pod_range 4 "$node")", "$(pod_range 6 "$node")"]}
EOT
  daemon "node-$node" boot_node "$node" "$addresses"
  start_proxy "$node"
}

boot_node() {
  join_cgroup "node-$1"
  on "$1" unshare --mount --uts --ipc --cgroup --pid --fork --mount-proc e2e/cluster/node.sh "node-$1" "$2"
}

start_nodes() {
  local node
  printf '127.0.0.1 localhost\n%s %s\n' "$(host_address 4 "$HUB")" "$API_NAME" >"$STATE/hosts"
  for node in "${NODES[@]}"; do
    start_node "$node"
  done
  kubectl wait --for condition=Ready --timeout 120s nodes --all >/dev/null
  within 60 kubectl get serviceaccount default
}
