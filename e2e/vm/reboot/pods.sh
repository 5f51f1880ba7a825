#!/bin/busybox sh
# shellcheck shell=dash
# Makes the pod bridge and two pods anew. One pings its neighbour and a host outside, in both families,
# from its first instruction. Those two count what arrives. The bridge has no netfilter.
set -eu
# busybox prefers its own.
ip() { /usr/bin/ip "$@"; }

# wire NAMESPACE IPV4_PREFIX IPV6_PREFIX NUMBER BRIDGE
wire() {
  ip netns add "$1"
  ip netns exec "$1" busybox sysctl -qw net.ipv6.conf.default.accept_dad=0
  ip link add "veth-$1" master "$5" up type veth peer eth0 netns "$1"
  ip -n "$1" link set eth0 up
  ip -n "$1" address add "$2$4/24" dev eth0
  ip -n "$1" address add "$3$4/64" dev eth0
  ip -n "$1" route add default via "${2}1"
  ip -n "$1" route add default via "${3}1"
  ip netns exec "$1" /usr/bin/nft 'table inet arrived {
    counter ipv4 {}; counter ipv6 {}
    chain input {
      type filter hook input priority 0
      icmp type echo-request counter name ipv4; icmpv6 type echo-request counter name ipv6
    }
  }'
}

# add_bridge NAME IPV4_PREFIX IPV6_PREFIX
add_bridge() {
  ip link add "$1" up type bridge mcast_snooping 0
  ip address add "${2}1/24" dev "$1"
  ip address add "${3}1/64" dev "$1"
}

for link in veth-sender veth-neighbour veth-outside cni0 lan; do
  ip link delete "$link" 2>/dev/null || true
done
ip -all netns delete
sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0
add_bridge lan 192.0.2. 2001:db8::
add_bridge cni0 10.42.0. fd00:42::
wire outside 192.0.2. 2001:db8:: 2 lan
wire neighbour 10.42.0. fd00:42:: 3 cni0
wire sender 10.42.0. fd00:42:: 2 cni0
for target in 192.0.2.2 2001:db8::2 10.42.0.3 fd00:42::3; do
  /usr/bin/ip netns exec sender busybox ping -q -c 3600 "$target" >/dev/null &
done
