# shellcheck shell=bash
# The wires. The hub's bridge joins the nodes, and the pod network is flannel's: VXLAN between the
# nodes, and masquerading for whatever leaves or enters the pod ranges.

readonly FAMILIES=(4 6)
# The last part of an address on the bridge. The two clients stand for machines outside the cluster.
readonly HUB=100 CLIENT=201 OTHER_CLIENT=202
readonly CLUSTER_CIDRS=10.244.0.0/16,fd00:244::/32

# Each takes a family and a node's number.
host_address() { if (($1 == 4)); then echo "172.30.0.$2"; else echo "fd00:30::$2"; fi; }
pod_range() { if (($1 == 4)); then echo "10.244.$2.0/24"; else echo "fd00:244:$2::/64"; fi; }
tunnel_address() { pod_range "$@" | cut -d/ -f1; }
link_address() { echo "$(host_address "$@")/$(($1 == 4 ? 24 : 64))"; }

# Runs a command in a node's network namespace: on NODE COMMAND...
on() { nsenter --net="/run/netns/node-$1" "${@:2}"; }

wire_hub() {
  local family host
  sysctl -qw net.ipv6.conf.{all,default}.accept_dad=0
  ip link set lo up
  ip link add hub address 02:00:00:00:00:01 up type bridge
  for family in "${FAMILIES[@]}"; do
    for host in "$HUB" "$CLIENT" "$OTHER_CLIENT"; do
      ip address add "$(link_address "$family" "$host")" dev hub
    done
  done
}

wire_node() {
  local node=$1 family
  ip netns add "node-$node"
  on "$node" sysctl -qw net.ipv6.conf.{all,default}.accept_dad=0 net.ipv4.ip_forward=1 \
    net.ipv6.conf.all.forwarding=1 net.bridge.bridge-nf-call-{ip,ip6}tables=1
  ip link add "node-$node" master hub up type veth peer eth0 netns "node-$node"
  on "$node" ip link set lo up
  on "$node" ip link set eth0 up
  for family in "${FAMILIES[@]}"; do
    on "$node" ip address add "$(link_address "$family" "$node")" dev eth0
    # A dead end, since the hub does not forward.
    on "$node" ip route add default via "$(host_address "$family" "$HUB")"
    add_tunnel "$family" "$node" $((3 - node))
    add_masquerading "$family" "$node"
  done
}

# add_tunnel FAMILY NODE PEER
add_tunnel() {
  local family=$1 node=$2 peer=$3 link=flannel.1 gateway
  ((family == 4)) || link=flannel-v6.1
  gateway=$(tunnel_address "$family" "$peer")
  on "$node" ip link add "$link" address "02:00:00:00:0$family:0$node" up type vxlan id 1 dstport 8472 nolearning \
    local "$(host_address "$family" "$node")" dev eth0
  on "$node" ip address add "$(tunnel_address "$family" "$node")" dev "$link"
  on "$node" ip neighbour add "$gateway" lladdr "02:00:00:00:0$family:0$peer" dev "$link"
  on "$node" bridge fdb add "02:00:00:00:0$family:0$peer" dev "$link" dst "$(host_address "$family" "$peer")"
  on "$node" ip route add "$(pod_range "$family" "$peer")" via "$gateway" dev "$link" onlink
}

# add_masquerading FAMILY NODE
add_masquerading() {
  local restore=iptables-restore cluster=${CLUSTER_CIDRS%,*} multicast=224.0.0.0/4
  (($1 == 4)) || restore=ip6tables-restore cluster=${CLUSTER_CIDRS#*,} multicast=ff00::/8
  on "$2" "$restore" <<EOT
*nat
:FLANNEL-POSTRTG -
-A POSTROUTING -j FLANNEL-POSTRTG
-A FLANNEL-POSTRTG -m mark --mark 0x4000/0x4000 -j RETURN
-A FLANNEL-POSTRTG -s $cluster -d $cluster -j RETURN
-A FLANNEL-POSTRTG ! -s $cluster -d $(pod_range "$@") -j RETURN
-A FLANNEL-POSTRTG -s $cluster ! -d $multicast -j MASQUERADE --random-fully
-A FLANNEL-POSTRTG ! -s $cluster -d $cluster -j MASQUERADE --random-fully
COMMIT
EOT
}
