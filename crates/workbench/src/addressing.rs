//! Address families, where a pod that has no address yet will get one, and where a domain name may lead.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};
use policy::{AddressSet, Block, Location, step};
use serde::Serialize;

use crate::inventory::{Instance, Inventory};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::Display)]
pub enum Family {
    IPv4,
    IPv6,
}

static EVERYWHERE: [IpNet; 2] = [
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::UNSPECIFIED), 0),
];

/// Where pods are taken to be if nothing says.
const PRIVATE: [IpNet; 4] = [
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 0)), 8),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(172, 16, 0, 0)), 12),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(192, 168, 0, 0)), 16),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0xfc00, 0, 0, 0, 0, 0, 0, 0)), 7),
];

/// Beside the private ranges, what no host on the internet has. The ranges for documentation are not among them,
/// since examples mean public addresses by those.
const RESERVED: [IpNet; 7] = [
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 8),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(100, 64, 0, 0)), 10),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 0)), 8),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(169, 254, 0, 0)), 16),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(192, 0, 0, 0)), 24),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 0)), 15),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(224, 0, 0, 0)), 3),
];
const GLOBAL_UNICAST: IpNet = IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0)), 3);

impl Family {
    pub const ALL: [Self; 2] = [Self::IPv4, Self::IPv6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::IPv4 } else { Self::IPv6 }
    }

    pub(crate) fn everywhere(self) -> &'static [IpNet; 1] {
        std::array::from_ref(&EVERYWHERE[self as usize])
    }
}

pub struct Addressing {
    /// Empty for a family that the cluster lacks.
    pod_ranges: [Vec<IpNet>; 2],
    /// Nothing says which families the cluster has, so it is given both.
    pub(crate) families_assumed: bool,
    only: Option<Family>,
    /// Where a domain name is taken to lead: the public addresses that are not the cluster's.
    pub(crate) public: AddressSet,
}

impl Addressing {
    /// Without `given` ranges it takes the Nodes', unless a pod shows that the CNI ignores those.
    pub fn new(inventories: &[&Inventory], given: &[IpNet], only: Option<Family>) -> Self {
        let pods =
            inventories.iter().flat_map(|inventory| &inventory.workloads).flat_map(|workload| &workload.pods);
        let seen =
            pods.filter(|instance| !instance.host_network).flat_map(|instance| &instance.pod.addresses);
        let nodes = inventories.iter().flat_map(|inventory| inventory.cluster.nodes.values());
        let mut ranges = IpNet::aggregate(&nodes.clone().flat_map(|node| node.pod_ranges.clone()).collect());

        if !given.is_empty() {
            ranges = given.into();
        } else if !seen.clone().all(|address| is_inside(&ranges, *address)) {
            ranges = IpNet::aggregate(&seen.flat_map(|address| likely_ranges(*address)).collect());
        }
        let families_assumed = ranges.is_empty();
        let ranges = if families_assumed { &PRIVATE[..] } else { &ranges };
        let pod_ranges = Family::ALL.map(|family| {
            ranges.iter().copied().filter(|range| Family::of(range.addr()) == family).collect()
        });
        let of_nodes = nodes.flat_map(|node| node.addresses.iter().chain(&node.status_addresses));
        // A whole family says only that the pods' range is not known.
        let of_pods = ranges.iter().copied().filter(|range| range.prefix_len() > 0);
        let own = of_pods.chain(of_nodes.map(|address| IpNet::from(*address)));
        let except = Vec::from_iter(own.chain(PRIVATE).chain(RESERVED));
        let blocks = [EVERYWHERE[0], GLOBAL_UNICAST].map(|cidr| Block { cidr, except: except.clone() });
        Self { pod_ranges, families_assumed, only, public: AddressSet::union(&blocks) }
    }

    pub(crate) fn includes(&self, family: Family) -> bool {
        self.only.is_none_or(|only| only == family)
    }

    pub(crate) fn pod_ranges(&self) -> impl Iterator<Item = (IpAddr, IpAddr)> {
        self.pod_ranges.iter().flatten().map(|range| (range.network(), range.broadcast()))
    }

    /// Where a new pod would be, in the first family that there is.
    pub(crate) fn anywhere(&self) -> Location<'_> {
        Location::Within(&self.pod_ranges[usize::from(self.pod_ranges[0].is_empty())])
    }

    pub(crate) fn locate(&self, instance: &Instance, family: Family) -> Option<Location<'_>> {
        let ranges = &self.pod_ranges[family as usize];
        let location = match &instance.pod.addresses[..] {
            [] if ranges.is_empty() => return None,
            [] => Location::Within(if instance.host_network { family.everywhere() } else { ranges }),
            addresses => {
                Location::Address(*addresses.iter().find(|address| Family::of(**address) == family)?)
            }
        };
        self.includes(family).then_some(location)
    }
}

/// Where the pods beside one with this address may be.
fn likely_ranges(address: IpAddr) -> impl Iterator<Item = IpNet> {
    let private = PRIVATE.into_iter().filter(move |range| Family::of(range.addr()) == Family::of(address));
    let is_public = !private.clone().any(|range| range.contains(&address));
    private.chain(is_public.then_some(Family::of(address).everywhere()[0]))
}

/// `ranges` are sorted and disjoint.
pub(crate) fn is_inside(ranges: &[IpNet], address: IpAddr) -> bool {
    let after = ranges.partition_point(|range| range.network() <= address);
    ranges[..after].last().is_some_and(|range| range.contains(&address))
}

/// Whether a set has some addresses of these ranges, and not all.
pub(crate) fn straddles(addresses: &AddressSet, ranges: &[IpNet]) -> bool {
    let touches = |range: &IpNet| {
        addresses.ranges().iter().any(|(first, last)| *first <= range.broadcast() && range.network() <= *last)
    };
    ranges.iter().any(touches) && !ranges.iter().all(|range| addresses.covers(range))
}

/// The fewest that make up a range.
pub(crate) fn cidrs(range: (IpAddr, IpAddr)) -> impl Iterator<Item = IpNet> {
    let subnets = match range {
        (IpAddr::V4(first), IpAddr::V4(last)) => Some(IpSubnets::from(Ipv4Subnets::new(first, last, 0))),
        (IpAddr::V6(first), IpAddr::V6(last)) => Some(IpSubnets::from(Ipv6Subnets::new(first, last, 0))),
        _ => None,
    };
    subnets.into_iter().flatten()
}

/// The first address of a range, and the first after it.
pub(crate) fn edges((first, last): (IpAddr, IpAddr)) -> impl Iterator<Item = IpAddr> {
    [first].into_iter().chain(step(last, 1))
}

pub(crate) fn address_of(location: Location<'_>) -> Option<IpAddr> {
    if let Location::Address(address) = location { Some(address) } else { None }
}
