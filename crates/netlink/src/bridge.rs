//! Makes traffic between the ports of a pod bridge pass through nftables.

use std::collections::BTreeSet;

use netlink_packet_core::NLM_F_ACK;
use netlink_packet_route::{
    RouteNetlinkMessage,
    link::{
        BridgeBooleanOptionFlags, BridgeBooleanOptions, InfoBridge, InfoData, InfoKind, LinkAttribute,
        LinkInfo, LinkMessage,
    },
};
use nft::Comment;

use crate::{Error, Link, LinkKind, Links, has_bridge_netfilter};

/// Frames for 01:80:c2:00:00:0x skip the bridge's hooks, and could move a neighbour's MAC address to their port.
const NO_LEARNING: BridgeBooleanOptionFlags = BridgeBooleanOptionFlags::NoLinkLocalLearn;

/// Sets each bridge's own flags and not the sysctls, which would reach every other bridge too.
pub struct Bridges {
    links: Links,
    /// The interfaces already seen to be no bridge.
    others: BTreeSet<u32>,
}

impl Bridges {
    pub fn open() -> Result<Self, Error> {
        Ok(Self { links: Links::open()?, others: BTreeSet::new() })
    }

    /// Turns netfilter on for each bridge among the interfaces, and names those that had it off.
    pub fn filter(&mut self, interfaces: &BTreeSet<u32>) -> Result<Vec<String>, Error> {
        self.others.retain(|index| interfaces.contains(index));
        let mut changed = Vec::new();
        for index in interfaces - &self.others {
            let Some(Link { name, is_filtered, .. }) = self.bridge(index)? else {
                self.others.insert(index);
                continue;
            };
            if !is_filtered {
                self.set_flags(index)
                    .map_err(|cause| Error::BridgeFlags { name: name.clone(), cause: cause.into() })?;
                changed.push(name.clone());
            }
            if !has_bridge_netfilter() {
                return Err(Error::NoBridgeNetfilter(name));
            }
        }
        Ok(changed)
    }

    /// Whether any is a bridge, of the interfaces that [`Bridges::filter`] was last given.
    pub fn any_among(&self, interfaces: &BTreeSet<u32>) -> bool {
        !interfaces.is_subset(&self.others)
    }

    /// The name of the first bridge among the interfaces.
    pub fn first_among(&mut self, interfaces: &BTreeSet<u32>) -> Result<Option<String>, Error> {
        let first = interfaces.iter().find_map(|index| self.bridge(*index).transpose());
        Ok(first.transpose()?.map(|bridge| bridge.name))
    }

    /// The indexes of the links that have these names, as a rule spells them.
    pub fn named(&mut self, names: &[String]) -> Result<BTreeSet<u32>, Error> {
        let links = self.links.list()?.into_iter();
        Ok(links
            .filter(|(_, link)| names.contains(&Comment::new(&link.name).as_str().into()))
            .map(|(index, _)| index)
            .collect())
    }

    /// A link, if it is a bridge and still there.
    fn bridge(&mut self, index: u32) -> Result<Option<Link>, Error> {
        Ok(self.links.get(index)?.filter(|link| link.kind == LinkKind::Bridge))
    }

    fn set_flags(&mut self, index: u32) -> Result<(), Error> {
        let flags = vec![
            InfoBridge::NfCallIpTables(true),
            InfoBridge::NfCallIp6Tables(true),
            InfoBridge::MultiBoolOpt(BridgeBooleanOptions { value: NO_LEARNING, mask: NO_LEARNING }),
        ];
        let info = vec![LinkInfo::Kind(InfoKind::Bridge), LinkInfo::Data(InfoData::Bridge(flags))];
        let mut request = LinkMessage::default();
        request.header.index = index;
        request.attributes.push(LinkAttribute::LinkInfo(info));
        self.links.ask(&RouteNetlinkMessage::NewLink(request), NLM_F_ACK, |_| None::<()>).map(drop)
    }
}
