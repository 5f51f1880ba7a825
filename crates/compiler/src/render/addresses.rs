//! Addresses with a fixed meaning, and sets that come as a pair, one for each family.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use nft::{Element, Family, Name, SetKind};

use crate::{DesiredTable, SetRole};

pub(crate) const LINK_LOCAL_6: IpNet = v6(0xfe80, 10);
pub(crate) const MULTICAST_4: IpNet = v4(Ipv4Addr::new(224, 0, 0, 0), 4);
pub(crate) const MULTICAST_6: IpNet = v6(0xff00, 8);
pub(crate) const BROADCAST_4: IpNet = v4(Ipv4Addr::BROADCAST, 32);
pub(crate) const UNSPECIFIED_4: IpNet = v4(Ipv4Addr::UNSPECIFIED, 8);
pub(crate) const UNSPECIFIED_6: IpNet = v6(0, 128);

const fn v4(address: Ipv4Addr, length: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(address), length)
}

const fn v6(first: u16, length: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(first, 0, 0, 0, 0, 0, 0, 0)), length)
}

pub(crate) fn put_addresses(
    desired: &mut DesiredTable,
    name: impl Fn(Family) -> Name,
    role: SetRole,
    addresses: impl Iterator<Item = IpAddr> + Clone,
) {
    for family in Family::ALL {
        let own = addresses.clone().filter(|address| Family::of(*address) == family);
        desired.put_set(&name(family), SetKind::Addresses(family), role, own.map(Element::Address));
    }
}

pub(crate) fn put_bindings(
    desired: &mut DesiredTable,
    bindings: impl Iterator<Item = (u32, IpAddr)> + Clone,
) {
    for family in Family::ALL {
        let own = bindings.clone().filter(|(_, address)| Family::of(*address) == family);
        let elements = own.map(|(interface, address)| Element::Binding(interface, address));
        desired.put_set(&crate::names::bindings(family), SetKind::Bindings(family), SetRole::Binds, elements);
    }
}

pub(crate) fn put_interfaces(
    desired: &mut DesiredTable,
    name: &str,
    role: SetRole,
    indexes: impl IntoIterator<Item = u32>,
) {
    desired.put_set(&name.into(), SetKind::Interfaces, role, indexes.into_iter().map(Element::Interface));
}
