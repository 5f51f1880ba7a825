//! What the tables need to know of the node's links.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv6Addr},
};

use ipnet::IpNet;
use nft::{Comment, Mac, Match, Side};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// The links by which the node routes to pods: their veths, or their bridge.
    pub pod_interfaces: BTreeSet<u32>,
    /// The bridges among those that have only local pods on them. Unlike an index, a name still holds when a bridge is made anew.
    pub bridge_names: Vec<String>,
    /// The indexes of the links whose names no rule can spell.
    pub unspellable: BTreeMap<String, BTreeSet<u32>>,
    /// The veths that are known to be no pod's. Any other is taken for a pod's, since it may have been
    /// made while no agent ran.
    pub host_interfaces: BTreeSet<u32>,
    /// Without them there is no bridge table.
    pub bridges: Option<PodBridges>,
    pub overlays: Vec<Overlay>,
    /// Each local address that only its pod may use, with that pod's veth unless it has gone.
    pub bindings: BTreeMap<IpAddr, Option<Veth>>,
}

impl Topology {
    /// Whether a rule can hold a link's name, and `nft` list it.
    pub fn can_spell(name: &str) -> bool {
        Comment::new(name).as_str() == name
    }

    /// What a packet by the link of this name has.
    pub(crate) fn signs_of(&self, side: Side, name: &str) -> Vec<Vec<Match>> {
        match self.unspellable.get(name) {
            Some(indexes) => indexes.iter().map(|index| vec![Match::Interface(side, *index)]).collect(),
            None => vec![vec![Match::InterfaceName(side, Comment::new(name))]],
        }
    }
}

/// The bridges that have pods on them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodBridges {
    pub indexes: BTreeSet<u32>,
    /// The veths on any bridge that are known to be no pod's.
    pub host_ports: BTreeSet<u32>,
    pub node_addresses: Vec<IpAddr>,
    pub networks: Vec<IpNet>,
}

/// A tunnel that ends on this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Overlay {
    pub name: String,
    /// The packets that it unwraps.
    pub packets: Vec<Match>,
}

/// The node's end of a pod's link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Veth {
    pub index: u32,
    pub bridge: Option<u32>,
    /// That of the pod's end.
    pub mac: Option<Mac>,
    /// The node has a route through this pod.
    pub is_router: bool,
}

impl Veth {
    /// The interface that the IP hooks see.
    pub(crate) fn routed_by(&self) -> u32 {
        self.bridge.unwrap_or(self.index)
    }

    /// The address that a kernel gives the pod's end by default: see RFC 4291, appendix A.
    pub(crate) fn link_local(&self) -> Option<IpAddr> {
        let [a, b, c, d, e, f] = self.mac?;
        Some(Ipv6Addr::from([0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f]).into())
    }
}

impl Topology {
    pub(crate) fn veths(&self) -> impl Iterator<Item = (IpAddr, &Veth)> + Clone {
        self.bindings.iter().filter_map(|(address, veth)| Some((*address, veth.as_ref()?)))
    }

    /// The same with the link-local addresses, which may repeat.
    pub(crate) fn with_link_local(&self) -> impl Iterator<Item = (IpAddr, &Veth)> + Clone {
        self.veths().chain(self.veths().filter_map(|(_, veth)| Some((veth.link_local()?, veth))))
    }

    /// The addresses that no other veth may use.
    pub(crate) fn held(&self) -> impl Iterator<Item = IpAddr> + Clone {
        self.bindings.keys().copied().chain(self.veths().filter_map(|(_, veth)| veth.link_local()))
    }
}
