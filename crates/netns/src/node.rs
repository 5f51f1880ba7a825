//! A node and its pods, wired as the common CNI plugins wire them.

use std::{cell::Cell, io, net::IpAddr};

use ipnet::IpNet;

use crate::Netns;

/// The name of a bridged node's pod bridge.
pub const BRIDGE: &str = "cni0";
/// The name of the link inside a pod.
pub const POD_LINK: &str = "eth0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wiring {
    /// All pods on one bridge, which is made for the first of them, as on k3s.
    Bridged,
    /// A veth and a host route for each pod, as on kind.
    Routed,
}

/// Something that can send and receive probes.
#[derive(Clone, Debug)]
pub struct Host {
    pub netns: Netns,
    /// IPv4, then IPv6.
    pub addresses: [IpAddr; 2],
}

pub struct Node {
    pub netns: Netns,
    /// The pod ranges: IPv4, then IPv6.
    pub ranges: [IpNet; 2],
    wiring: Wiring,
    has_bridge: Cell<bool>,
}

impl Node {
    pub fn new(wiring: Wiring, ranges: [IpNet; 2]) -> io::Result<Self> {
        let netns = Netns::new()?;
        netns.sysctl("ipv4/ip_forward", "1")?;
        netns.sysctl("ipv6/conf/all/forwarding", "1")?;
        if wiring == Wiring::Bridged {
            // The worst case for an agent: the bridge bypasses netfilter until it is told not to.
            netns.sysctl("bridge/bridge-nf-call-iptables", "0")?;
            netns.sysctl("bridge/bridge-nf-call-ip6tables", "0")?;
        }
        Ok(Self { netns, ranges, wiring, has_bridge: Cell::new(false) })
    }

    /// The addresses with this host number in the pod ranges. Number 1 is the pods' gateway.
    pub fn addresses(&self, number: u8) -> [IpAddr; 2] {
        self.ranges.map(|range| match range.network() {
            IpAddr::V4(v4) => IpAddr::V4((v4.to_bits() + u32::from(number)).into()),
            IpAddr::V6(v6) => IpAddr::V6((v6.to_bits() + u128::from(number)).into()),
        })
    }

    /// The name of the node's end of a pod's veth.
    pub fn veth(number: u8) -> String {
        format!("veth{number}")
    }

    /// Adds a pod with the addresses of this host number.
    pub fn add_pod(&self, number: u8) -> io::Result<Host> {
        self.add_pod_on(number, &Self::veth(number))
    }

    /// The same with another name for the node's end of the veth.
    pub fn add_pod_on(&self, number: u8, veth: &str) -> io::Result<Host> {
        let pod = Host { netns: Netns::new()?, addresses: self.addresses(number) };
        self.netns.add_veth(veth, &pod.netns, POD_LINK)?;
        let gateways = self.addresses(1);
        if self.wiring == Wiring::Bridged {
            if !self.has_bridge.replace(true) {
                self.netns.add_bridge(BRIDGE)?;
                for (gateway, range) in gateways.into_iter().zip(self.ranges) {
                    self.netns.add_address(BRIDGE, IpNet::new_assert(gateway, range.prefix_len()))?;
                }
            }
            self.netns.attach(veth, BRIDGE, true)?;
        }
        for ((address, gateway), range) in pod.addresses.into_iter().zip(gateways).zip(self.ranges) {
            if self.wiring == Wiring::Bridged {
                pod.netns.add_address(POD_LINK, IpNet::new_assert(address, range.prefix_len()))?;
            } else {
                pod.netns.add_address(POD_LINK, address.into())?;
                self.netns.add_address(veth, gateway.into())?;
                self.netns.add_route(address.into(), veth, None)?;
            }
            pod.netns.add_default_route(POD_LINK, gateway)?;
        }
        pod.netns.link(POD_LINK)?;
        self.netns.link(veth)?;
        if self.wiring == Wiring::Bridged {
            self.netns.link(BRIDGE)?;
        }
        Ok(pod)
    }
}
