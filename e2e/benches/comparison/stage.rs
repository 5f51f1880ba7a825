//! A node with the workload's local pods, and a host that stands for every other pod.

use std::net::IpAddr;

use fixtures::{
    lan_addresses, node_addresses, parse, pod_ranges,
    workload::{NODE, Workload},
};
use ipnet::IpNet;
use netns::{BRIDGE, Host, Netns, Node, Wiring};
use podfence_e2e::nft;
use serde::Serialize;

use crate::felix;

const LINK: &str = "eth0";

/// What a node with no agent does to packets.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Floor {
    /// The least that any stateful firewall does.
    StatefulRule,
    Conntrack,
}

impl Floor {
    pub const ALL: [Self; 2] = [Self::StatefulRule, Self::Conntrack];

    pub fn title(self) -> &'static str {
        match self {
            Self::StatefulRule => "one stateful rule",
            Self::Conntrack => "conntrack alone",
        }
    }

    fn chain(self) -> &'static str {
        match self {
            Self::StatefulRule => "type filter hook forward priority 0; ct state established,related accept",
            Self::Conntrack => "ct state new",
        }
    }
}

pub struct Stage {
    pub node: Node,
    /// The first pod of the first namespace.
    pub server: Host,
    /// The first two pods of each namespace that has both here. The one admits the other.
    pub pairs: Vec<[Host; 2]>,
    pub remote: Netns,
    _pods: Vec<Host>,
}

impl Stage {
    pub fn new(workload: Workload, wiring: Wiring) -> Self {
        let (node, remote) = (Node::new(wiring, pod_ranges(NODE)).unwrap(), Netns::new().unwrap());
        node.netns.add_veth(LINK, &remote, LINK).unwrap();
        let hosts = [(&node.netns, node_addresses(NODE)), (&remote, lan_addresses(254))];
        for ((netns, own), (_, other)) in [(hosts[0], hosts[1]), (hosts[1], hosts[0])] {
            for (family, length) in [24, 64].into_iter().enumerate() {
                netns.add_address(LINK, IpNet::new_assert(own[family], length)).unwrap();
                netns.add_default_route(LINK, other[family]).unwrap();
            }
        }
        let add = |((team, number), host)| {
            node.add_pod_on(host, &felix::link(&workload.pod(team, number).0)).unwrap()
        };
        let pods = Vec::from_iter(workload.local().zip(2..).map(add));
        if wiring == Wiring::Bridged {
            node.netns.set_bridge_netfilter(BRIDGE, true).unwrap();
        }
        let find = |pod| workload.local().position(|local| local == pod).map(|at| pods[at].clone());
        let pairs =
            Vec::from_iter((0..workload.0).map_while(|team| Some([find((team, 0))?, find((team, 1))?])));
        Self { server: pairs[0][0].clone(), pairs, _pods: pods, node, remote }
    }

    /// The same node with no agent.
    pub fn twin(workload: Workload, wiring: Wiring, floor: Floor) -> Self {
        let twin = Self::new(workload, wiring);
        nft(
            &twin.node.netns,
            &[&format!("table inet floor {{ chain tracked {{ {}; }}; }}", floor.chain())],
            "",
        );
        twin
    }

    /// Gives the remote host an IPv4 address, if it lacks it.
    pub fn remote_at(&self, address: IpAddr) -> Host {
        if !self.remote.addresses(LINK).unwrap().contains(&address) {
            self.remote.add_address(LINK, address.into()).unwrap();
        }
        Host { netns: self.remote.clone(), addresses: [address, parse("::")] }
    }
}
