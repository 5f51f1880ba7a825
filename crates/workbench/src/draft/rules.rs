//! Arranges the peers and ports of a draft in rules.

use std::collections::{BTreeMap, BTreeSet};

use policy::{Action, DomainName, Peer, Port, Rule};

use crate::{cluster_names::is_internal, ports::FlowPort};

/// The API takes so many rules in a cluster-wide policy, ports in a rule, and names in a peer.
pub(super) const MOST_ITEMS: usize = 25;

/// The peer for a name, unless the API would refuse it or it would match no packet.
pub(super) fn domain_peer(name: &DomainName) -> Option<Peer> {
    name.as_str().parse().ok().filter(|_| !is_internal(name.as_str())).map(Peer::Domain)
}

/// Domain names with the same ports share a rule. Any other peer has its own.
pub(super) fn rules<'a>(
    peers: impl Iterator<Item = &'a (Peer, BTreeSet<FlowPort>)>,
    most_ports: usize,
) -> Vec<Rule> {
    let (mut rules, mut names) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (peer, ports) in peers {
        match peer {
            Peer::Domain(_) => names.entry(ports).or_default().push(peer.clone()),
            _ => rules.extend(accepting(std::slice::from_ref(peer), ports, most_ports)),
        }
    }
    for (ports, names) in names {
        rules.extend(names.chunks(MOST_ITEMS).flat_map(|names| accepting(names, ports, most_ports)));
    }
    rules
}

fn accepting(peers: &[Peer], ports: &BTreeSet<FlowPort>, most_ports: usize) -> Vec<Rule> {
    let rule = |ports: &[Port]| Rule {
        name: None,
        action: Action::Accept,
        peers: peers.into(),
        ports: ports.into(),
    };
    let single = |port: &FlowPort| port.map(|(protocol, number)| Port::Numbers(protocol, number..=number));
    match ports.iter().map(single).collect::<Option<Vec<_>>>() {
        Some(ports) => ports.chunks(most_ports).map(rule).collect(),
        None => vec![rule(&[])],
    }
}
