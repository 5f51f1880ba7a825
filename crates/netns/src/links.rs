//! Links, addresses and routes inside a namespace.

use std::{
    io,
    net::IpAddr,
    os::fd::{AsFd, AsRawFd},
};

use futures::TryStreamExt;
use ipnet::IpNet;
use nix::net::if_::if_nametoindex;
use rtnetlink::{
    Handle, LinkBridge, LinkBridgePort, LinkUnspec, LinkVeth, RouteMessageBuilder,
    packet_route::{
        address::AddressAttribute,
        link::{InfoBridge, InfoData, LinkAttribute, LinkInfo, LinkMessage},
        neighbour::NeighbourState,
        route::RouteScope,
    },
};

use crate::Netns;

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

impl Netns {
    pub fn index(&self, link: &str) -> io::Result<u32> {
        self.enter(|| Ok(if_nametoindex(link)?))
    }

    /// Adds a bridge with an address of its own. Otherwise it would borrow a port's, and
    /// change it as ports come and go.
    pub fn add_bridge(&self, name: &str) -> io::Result<()> {
        self.add(LinkBridge::new(name).address(vec![2, 0, 0, 0, 0, 1]).up().build())
    }

    /// Joins two namespaces by a veth pair, and brings it up.
    pub fn add_veth(&self, name: &str, other: &Self, other_name: &str) -> io::Result<()> {
        const ON_THE_WAY: &str = "moving";
        self.add(LinkVeth::new(name, ON_THE_WAY).build())?;
        let peer = LinkUnspec::new_with_index(self.index(ON_THE_WAY)?).name(other_name);
        self.set(peer.setns_by_fd(other.as_fd().as_raw_fd()).build())?;
        other.up(other_name)?;
        self.up(name)
    }

    pub fn delete_link(&self, name: &str) -> io::Result<()> {
        self.netlink(async |handle| Ok(handle.link().del(if_nametoindex(name)?).execute().await?))
    }

    pub fn up(&self, link: &str) -> io::Result<()> {
        self.set(LinkUnspec::new_with_name(link).up().build())
    }

    pub fn set_mtu(&self, link: &str, mtu: u32) -> io::Result<()> {
        self.set(LinkUnspec::new_with_name(link).mtu(mtu).build())
    }

    /// With `hairpin`, the bridge may send a frame back out of the port that it came in by.
    pub fn attach(&self, link: &str, bridge: &str, hairpin: bool) -> io::Result<()> {
        self.set(LinkUnspec::new_with_name(link).controller(self.index(bridge)?).build())?;
        let port = LinkBridgePort::new(self.index(link)?).hairpin(hairpin).build();
        self.netlink(async |handle| Ok(handle.link().set_port(port).execute().await?))
    }

    /// Sets a bridge's own netfilter flags, for both families.
    pub fn set_bridge_netfilter(&self, bridge: &str, on: bool) -> io::Result<()> {
        let link = LinkBridge::new(bridge).nf_call_iptables(on).nf_call_ip6tables(on).build();
        self.netlink(async |handle| Ok(handle.link().change(link).execute().await?))
    }

    pub fn bridge_netfilter(&self, bridge: &str) -> io::Result<bool> {
        let is_on = |info: &LinkInfo| matches!(info, LinkInfo::Data(InfoData::Bridge(options)) if options.contains(&InfoBridge::NfCallIp6Tables(true)));
        let attributes = self.link(bridge)?.attributes;
        Ok(attributes
            .iter()
            .any(|each| matches!(each, LinkAttribute::LinkInfo(infos) if infos.iter().any(is_on))))
    }

    /// Empties the neighbour caches, and returns how many entries they had.
    pub fn forget_neighbours(&self) -> io::Result<usize> {
        self.netlink(async |handle| {
            let mut known: Vec<_> = handle.neighbours().get().execute().try_collect().await?;
            known.retain(|entry| entry.header.state != NeighbourState::Noarp);
            for entry in &known {
                handle.neighbours().del(entry.clone()).execute().await?;
            }
            Ok(known.len())
        })
    }

    pub fn add_address(&self, link: &str, address: IpNet) -> io::Result<()> {
        self.netlink(async |handle| {
            Ok(handle
                .address()
                .add(if_nametoindex(link)?, address.addr(), address.prefix_len())
                .execute()
                .await?)
        })
    }

    pub fn addresses(&self, link: &str) -> io::Result<Vec<IpAddr>> {
        self.netlink(async |handle| {
            let request = handle.address().get().set_link_index_filter(if_nametoindex(link)?);
            let messages: Vec<_> = request.execute().try_collect().await?;
            let address =
                |each| if let AddressAttribute::Address(address) = each { Some(address) } else { None };
            Ok(messages.into_iter().flat_map(|message| message.attributes).filter_map(address).collect())
        })
    }

    /// Without a gateway the route is direct.
    pub fn add_route(&self, to: IpNet, link: &str, gateway: Option<IpAddr>) -> io::Result<()> {
        self.netlink(async |handle| {
            let route = RouteMessageBuilder::<IpAddr>::new()
                .destination_prefix(to.network(), to.prefix_len())?
                .output_interface(if_nametoindex(link)?);
            let route = match gateway {
                Some(gateway) => route.gateway(gateway)?.onlink(),
                None => route.scope(RouteScope::Link),
            };
            Ok(handle.route().add(route.build()).execute().await?)
        })
    }

    pub fn add_default_route(&self, link: &str, gateway: IpAddr) -> io::Result<()> {
        self.add_route(IpNet::new_assert(gateway, 0).trunc(), link, Some(gateway))
    }

    /// Asks the kernel about a link, which also makes it act on a pending change of carrier.
    pub fn link(&self, name: &str) -> io::Result<LinkMessage> {
        self.netlink(async |handle| {
            Ok(handle.link().get().match_name(name).execute().try_next().await?.ok_or("no such link")?)
        })
    }

    fn add(&self, link: LinkMessage) -> io::Result<()> {
        self.netlink(async |handle| Ok(handle.link().add(link).execute().await?))
    }

    fn set(&self, link: LinkMessage) -> io::Result<()> {
        self.netlink(async |handle| Ok(handle.link().set(link).execute().await?))
    }

    fn netlink<T: Send>(&self, request: impl AsyncFnOnce(Handle) -> Outcome<T> + Send) -> io::Result<T> {
        self.enter(|| {
            tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
                let (connection, handle, _) = rtnetlink::new_connection()?;
                tokio::spawn(connection);
                request(handle).await.map_err(io::Error::other)
            })
        })
    }
}
