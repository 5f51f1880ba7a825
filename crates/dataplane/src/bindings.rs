//! Finds the veth of each local pod.
//!
//! A pod's veth is made before its CNI result and its status. So it is looked for once, when the pod claims
//! its address, and a veth that comes later is never taken for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::SystemTime,
};

use engine::Engine;
use netlink::{Link, LinkKind, Links, Peer};
use nft::Mac;
use policy::{Id, Pod, Sandbox, Uid};

use crate::PodInterfaces;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    /// With the MAC address of the pod's end. The link may have gone since.
    Veth(u32, Option<Mac>),
    /// No link has the address, or several say that they do.
    Missing,
    /// The pod may be on a link that cannot be asked, so it is known by its address alone.
    Unknown,
}

/// What tells one sandbox from the next.
#[derive(Clone, PartialEq, Eq)]
struct Claim {
    pod: (Id, Uid, u32),
    recorded: Option<SystemTime>,
}

impl Claim {
    fn of(pod: &Pod) -> Self {
        let precedence = &pod.precedence;
        Self {
            pod: (pod.id.clone(), precedence.uid.clone(), precedence.sandbox_changed),
            recorded: precedence.recorded.as_deref().copied(),
        }
    }

    /// A result is removed before the pod's status says that it has ended.
    fn continues(&self, earlier: &Self) -> bool {
        if self.recorded.is_some() { self.recorded == earlier.recorded } else { self.pod == earlier.pod }
    }
}

#[derive(Default)]
pub(crate) struct Bindings {
    known: BTreeMap<IpAddr, (Claim, Location)>,
    /// Whether some pod is to be looked for again, though no event may come.
    pub is_incomplete: bool,
}

impl Bindings {
    pub fn iter(&self) -> impl Iterator<Item = (IpAddr, Location)> {
        self.known.iter().map(|(address, (_, location))| (*address, *location))
    }

    /// Takes the pods as they are. Returns the addresses that are new, or have changed hands.
    pub fn claim(&mut self, engine: &Engine) -> BTreeSet<IpAddr> {
        let (mut old, mut new) = (std::mem::take(&mut self.known), BTreeSet::new());
        for (address, pod, _) in engine.view().endpoints() {
            let claim = Claim::of(pod);
            let location =
                old.remove(&address).filter(|(old, _)| claim.continues(old)).map(|(_, location)| location);
            new.extend(location.is_none().then_some(address));
            self.known.insert(address, (claim, location.unwrap_or(Location::Missing)));
        }
        new
    }

    /// The addresses whose search may be repeated. The status of a pod in a file, or on an old kubelet, does not
    /// change with its sandbox. For one in a file, any link with its address is the pod.
    pub fn unsettled(&self, links: &BTreeMap<u32, Link>, from_files: bool) -> BTreeSet<IpAddr> {
        let is_unsettled = |(claim, location): &(Claim, Location)| match location {
            Location::Unknown => true,
            _ if claim.recorded.is_some() => false,
            Location::Missing => from_files || claim.pod.2 == 0,
            Location::Veth(index, _) => from_files && !links.contains_key(index),
        };
        self.known.iter().filter(|(_, each)| is_unsettled(each)).map(|(address, _)| *address).collect()
    }

    /// `links` must have been read after the claims to these addresses arrived.
    pub fn locate(&mut self, addresses: BTreeSet<IpAddr>, search: &mut Search<'_>) {
        let mut rest = Vec::new();
        for address in addresses {
            let Some((claim, location)) = self.known.get_mut(&address) else { continue };
            let sandbox = search.interfaces.sandbox(address).filter(|_| claim.recorded.is_some());
            *location = search.as_recorded(address, sandbox).unwrap_or_else(|| {
                rest.push(address);
                Location::Missing
            });
        }
        // An address that two links show is settled once one of them is known to be another pod's.
        for &address in rest.iter().chain(&rest) {
            let (own, Location::Missing | Location::Unknown) = &self.known[&address] else { continue };
            let rivals = self
                .known
                .iter()
                .filter(|(other, (claim, _))| other.is_ipv4() == address.is_ipv4() && claim.pod != own.pod);
            let taken =
                rivals.filter_map(
                    |(_, (_, location))| {
                        if let Location::Veth(index, _) = location { Some(*index) } else { None }
                    },
                );
            let found = search.by_asking(address, &taken.collect());
            self.known.entry(address).and_modify(|(_, location)| *location = found);
        }
    }
}

pub(crate) struct Search<'a> {
    pub socket: &'a mut Links,
    pub links: &'a BTreeMap<u32, Link>,
    pub interfaces: &'a PodInterfaces,
    pub peers: BTreeMap<u32, Peer>,
}

impl Search<'_> {
    fn peer(&mut self, index: u32) -> &Peer {
        self.peers.entry(index).or_insert_with(|| self.socket.peer(&self.links[&index]))
    }

    /// By the node's route to the address, or the runtime's result. No pod can change either.
    fn as_recorded(&mut self, address: IpAddr, sandbox: Option<&Sandbox>) -> Option<Location> {
        let (routes, links) = (&self.interfaces.routes, self.links);
        let is_veth = |index: &u32| links.get(index).is_some_and(|link| link.kind == LinkKind::Veth);
        let index = match sandbox {
            None => routes
                .toward(address)
                .filter(|(net, _)| *net == address.into())
                .map(|(_, index)| index)
                .filter(is_veth)?,
            Some(sandbox) => {
                let named = links.iter().filter(|(_, link)| sandbox.links.contains(&link.name));
                if named.clone().count() < sandbox.links.len() {
                    return Some(Location::Missing);
                }
                // A plugin may name the pod's `eth0` as if it were the node's, whose own may be a veth too.
                let uplinks = routes.uplinks(&sandbox.addresses);
                named.map(|(index, _)| *index).find(|index| is_veth(index) && !uplinks.contains(index))?
            }
        };
        Some(Location::Veth(index, sandbox.and_then(|sandbox| sandbox.mac).or_else(|| self.peer(index).mac)))
    }

    /// By the addresses at the other end of each veth that is no other pod's.
    fn by_asking(&mut self, address: IpAddr, taken: &BTreeSet<u32>) -> Location {
        let (links, interfaces) = (self.links, self.interfaces);
        let pod_interface = interfaces
            .routes
            .toward(address)
            .map(|(_, index)| index)
            .filter(|index| interfaces.found.contains(index));
        let kind = pod_interface.and_then(|index| Some(links.get(&index)?.kind));
        if kind.is_some_and(|kind| !matches!(kind, LinkKind::Bridge | LinkKind::Veth)) {
            return Location::Unknown;
        }
        let (mut found, mut is_unknown) = (Vec::new(), false);
        for (&index, link) in links.iter().filter(|(index, _)| !taken.contains(index)) {
            let is_port = link.master.is_some() && link.master == pod_interface;
            is_unknown |= is_port && link.kind == LinkKind::Tap;
            // The routes may be older than the links, and then show no way to the address yet.
            if link.kind == LinkKind::Veth && (is_port || kind != Some(LinkKind::Bridge)) {
                let peer = self.peer(index);
                found.extend(peer.addresses.contains(&address).then_some(Location::Veth(index, peer.mac)));
                // A sandbox with a network stack of its own, such as gVisor, takes the addresses off the link.
                is_unknown |= is_port && !peer.addresses.iter().copied().any(is_global);
            }
        }
        match found[..] {
            [only] => only,
            [] if is_unknown => Location::Unknown,
            _ => Location::Missing,
        }
    }
}

fn is_global(address: IpAddr) -> bool {
    !matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local())
}
