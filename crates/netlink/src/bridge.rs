//! Makes traffic between the ports of a pod bridge pass through nftables.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use nix::errno::Errno;
use rtnetlink::{
    Handle, LinkBridge, LinkMessageBuilder,
    packet_route::link::{
        BridgeBooleanOptionFlags, BridgeBooleanOptions, InfoBridge, InfoData, InfoKind, LinkAttribute,
        LinkInfo,
    },
};

use crate::{Error, has_bridge_netfilter, routes::connect};

const FLAGS: [InfoBridge; 2] = [InfoBridge::NfCallIpTables(true), InfoBridge::NfCallIp6Tables(true)];
/// Frames for 01:80:c2:00:00:0x skip the bridge's hooks, and could move a neighbour's MAC address to their port.
const NO_LEARNING: BridgeBooleanOptionFlags = BridgeBooleanOptionFlags::NoLinkLocalLearn;

/// Sets each bridge's own flags and not the sysctls, which would reach every other bridge too.
/// It needs a running Tokio runtime.
pub struct Bridges {
    handle: Handle,
    /// The interfaces already seen to be no bridge.
    others: BTreeSet<u32>,
}

impl Bridges {
    pub fn open() -> Result<Self, Error> {
        Ok(Self { handle: connect()?, others: BTreeSet::new() })
    }

    /// Turns netfilter on for each bridge among the interfaces, and names those that had it off.
    pub async fn filter(&mut self, interfaces: &BTreeSet<u32>) -> Result<Vec<String>, Error> {
        self.others.retain(|index| interfaces.contains(index));
        let mut changed = Vec::new();
        for index in interfaces - &self.others {
            let Some((name, options)) = self.bridge(index).await? else {
                self.others.insert(index);
                continue;
            };
            let learns = |option: &InfoBridge| matches!(option, InfoBridge::MultiBoolOpt(set) if !set.value.contains(NO_LEARNING));
            if !FLAGS.iter().all(|flag| options.contains(flag)) || options.iter().any(learns) {
                let no_learning = BridgeBooleanOptions { value: NO_LEARNING, mask: NO_LEARNING };
                let message = LinkMessageBuilder::<LinkBridge>::new_with_info_kind(InfoKind::Bridge)
                    .index(index)
                    .set_info_data(InfoData::Bridge(
                        [&FLAGS[..], &[InfoBridge::MultiBoolOpt(no_learning)]].concat(),
                    ));
                let request = self.handle.link().change(message.build()).execute();
                request.await.map_err(|cause| Error::BridgeFlags { name: name.clone(), cause })?;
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
    pub async fn first_among(&self, interfaces: &BTreeSet<u32>) -> Result<Option<String>, Error> {
        for &index in interfaces {
            if let Some((name, _)) = self.bridge(index).await? {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// The name and options of a link, if it is a bridge and still there.
    async fn bridge(&self, index: u32) -> Result<Option<(String, Vec<InfoBridge>)>, Error> {
        let link = match self.handle.link().get().match_index(index).execute().try_next().await {
            Ok(link) => link.ok_or(rtnetlink::Error::RequestFailed)?,
            Err(rtnetlink::Error::NetlinkError(error)) if error.raw_code() == -(Errno::ENODEV as i32) => {
                return Ok(None);
            }
            Err(error) => return Err(error.into()),
        };
        let (mut name, mut options) = (String::new(), None);
        for attribute in link.attributes {
            match attribute {
                LinkAttribute::IfName(text) => name = text,
                LinkAttribute::LinkInfo(infos) => {
                    options = infos.into_iter().find_map(|info| match info {
                        LinkInfo::Data(InfoData::Bridge(options)) => Some(options),
                        _ => None,
                    });
                }
                _ => {}
            }
        }
        Ok(options.map(|options| (name, options)))
    }
}
