//! The demo's DNS pod, and the sites outside the cluster whose names it knows.

use std::{io, net::UdpSocket, time::Duration};

use netns::{
    Host, Netns, Node,
    dns::{self, Message, Nameserver},
};

use super::story::SITES;

const PATIENCE: Duration = Duration::from_secs(20);
const UPLINK: &str = "uplink";

pub struct Internet {
    /// In the order of [`SITES`].
    pub sites: Vec<Host>,
    dns_pod: Host,
    _nameserver: Nameserver,
}

impl Internet {
    pub fn new(node: &Node, dns_pod: Host) -> anyhow::Result<Self> {
        let outside = Netns::new()?;
        // Behind a bridge the node's end is not taken for a pod's veth.
        node.netns.add_bridge(UPLINK)?;
        node.netns.add_veth("cable", &outside, UPLINK)?;
        node.netns.attach("cable", UPLINK, false)?;
        let join = |netns: &Netns, number: u8| {
            let networks =
                [format!("203.0.113.{number}/24").parse()?, format!("2001:db8::{number}/64").parse()?];
            networks.iter().try_for_each(|network| netns.add_address(UPLINK, *network))?;
            anyhow::Ok(Host { netns: netns.clone(), addresses: networks.map(|network| network.addr()) })
        };
        let gateway = join(&node.netns, 1)?;
        let sites =
            (10..).zip(SITES).map(|(number, _)| join(&outside, number)).collect::<Result<Vec<_>, _>>()?;
        gateway.addresses.iter().try_for_each(|address| outside.add_default_route(UPLINK, *address))?;

        let zone = Vec::from_iter(SITES.into_iter().zip(sites.iter().map(|site| site.addresses)));
        let respond = move |question: &Message| {
            let is_asked =
                |name: &str| question.queries.iter().any(|query| query.name.to_ascii() == format!("{name}."));
            let known = zone.iter().filter(|(name, _)| is_asked(name));
            vec![dns::response(question, known.flat_map(|(_, addresses)| *addresses), 30)]
        };
        Ok(Self { sites, _nameserver: Nameserver::start(&dns_pod, respond)?, dns_pod })
    }

    /// Has a pod ask for every site's addresses.
    pub fn look_up(&self, pod: &Host) -> io::Result<()> {
        let socket = pod.netns.enter(|| UdpSocket::bind((pod.addresses[0], 0)))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let questions = SITES.into_iter().flat_map(|name| [(name, false), (name, true)]);
        (1..).zip(questions).try_for_each(|(id, (name, is_ipv6))| {
            dns::ask(&socket, self.dns_pod.addresses[0], &dns::question(id, name, is_ipv6)?).map(drop)
        })
    }
}
