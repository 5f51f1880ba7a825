//! The kernel's filters for conntrack dumps, which differ between its versions.

use std::{
    collections::HashSet,
    net::{IpAddr, UdpSocket},
};

use netlink::{Conntrack, Filter, Flow, NewFlows};
use netns::{Host, Netns};
use nft::Side;

use crate::support::*;

const FLOWS: u16 = 8000;

fn read(conntrack: &mut Conntrack, filters: &[Filter]) -> Vec<Flow> {
    let mut found = Vec::new();
    for filter in filters {
        let keep = |flows: &[Flow]| {
            found.extend_from_slice(flows);
            Vec::new()
        };
        conntrack.scan(*filter, keep).unwrap();
    }
    found
}

#[test]
fn dumps_lookups_and_events_show_an_addresss_flows_after_dnat() {
    let netns = Netns::new().unwrap();
    netns.up("lo").unwrap();
    let host = Host { netns, addresses: ["127.0.0.1", "::1"].map(fixtures::parse) };
    let peer = add_alias(&host, "lo", ["10.1.0.1", "fd00:1::1"]);
    let front = add_alias(&service(&host, &peer), "lo", ["10.96.0.10", "fd00:96::10"]);
    host.netns.sysctl("netfilter/nf_conntrack_udp_timeout", "600").unwrap();
    load(
        &host,
        "table inet marks { chain out { type filter hook output priority 0; udp dport 1 ct mark set 6; }; }",
    );
    let bind =
        |address: IpAddr| podfence_e2e::eventually(|| host.netns.enter(|| UdpSocket::bind((address, 0))));
    for address in host.addresses {
        let socket = bind(address);
        (1000..1000 + FLOWS).for_each(|port| _ = socket.send_to(&[0], (address, port)));
    }
    let open = || Ok((Conntrack::open().unwrap(), NewFlows::open().unwrap()));
    let (mut conntrack, mut events) = host.netns.enter(open).unwrap();
    for family in [0, 1] {
        let [own, peer, front] = [&host, &peer, &front].map(|each| each.addresses[family]);
        drop(bind(front));
        bind(peer).send_to(&[0], (own, 1)).and(bind(own).send_to(&[0], (front, 2))).unwrap();
    }
    let mut new = Vec::new();
    host.netns.enter(|| Ok(events.receive(|flow| new.push(flow.clone())))).unwrap().unwrap();
    assert!(read(&mut conntrack, &[Filter::All]).len() >= 2 * usize::from(FLOWS) + 4);

    for address in peer.addresses {
        for (side, port) in [(Side::Source, 1), (Side::Destination, 2)] {
            let is_wanted = |flow: &&Flow| flow.port == port && flow.ends().contains(&(side, address));
            let filters = conntrack.filters(&HashSet::from([(side, address)]), None).unwrap();
            let found = read(&mut conntrack, &filters);
            assert_eq!(
                [&found, &new].map(|flows| flows.iter().filter(is_wanted).count()),
                [1, 1],
                "{filters:?}"
            );
            // Where the filter for an IPv6 address does not work, that family is read whole.
            assert_eq!(found.len() < 10, matches!(filters[..], [Filter::End(_)]), "{filters:?}");
            assert!(found.len() < 10 || address.is_ipv6());
        }
    }
    let marked = read(&mut conntrack, &[Filter::Mark(2)]);
    assert_eq!(Vec::from_iter(marked.iter().map(|flow| flow.port)), [1, 1]);
    let mut again = Vec::new();
    let keep = |flows: &[Flow]| {
        again.extend_from_slice(flows);
        Vec::new()
    };
    conntrack.look_up(&marked, keep).unwrap();
    assert_eq!(again, marked);
}
