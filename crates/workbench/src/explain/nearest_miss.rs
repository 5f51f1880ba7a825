//! The rule that came closest to allowing a connection.

use policy::{
    Action, Direction, DomainName, DomainPattern, FlowEndpoint, Labels, Location, NAMESPACE_NAME_LABEL,
    Operator, Origin, Peer, Policy, Port, ResolvedFlow, Selector,
};
use serde::Serialize;

use crate::{citation::Citation, describe, inventory::Inventory, ports::Ports};

#[derive(PartialEq, Serialize)]
pub struct Miss {
    /// The peer that failed, or else the port.
    #[serde(flatten)]
    pub at: Citation,
    pub reasons: Vec<Reason>,
}

#[derive(PartialEq, Serialize)]
pub struct Reason {
    /// `label`, `namespace`, `namespace-label`, `address`, `name`, `peer` or `port`.
    pub on: &'static str,
    pub wanted: String,
    pub found: String,
    /// How far off it is, and then how differently it is spelt.
    #[serde(skip)]
    distance: (usize, usize),
}

/// A wrong port is nearer than a wrong label, and two wrong labels than a peer of another kind.
const PORT: usize = 2;
const LABEL: usize = 3;
const OTHER_KIND: usize = 7;

/// Among the Accept rules of some policies, up to the one that denies.
pub(super) fn nearest<'a>(
    inventory: &Inventory,
    flow: &ResolvedFlow<'_>,
    direction: Direction,
    policies: impl Iterator<Item = &'a Policy>,
    until: Option<&Origin>,
) -> Option<Miss> {
    let rules =
        policies.flat_map(|policy| policy.rules(direction).map(move |(origin, rule)| (policy, origin, rule)));
    let rules = rules
        .take_while(|(_, origin, _)| Some(origin) != until)
        .filter(|(.., rule)| rule.action == Action::Accept);
    let misses = rules.map(|(policy, origin, rule)| {
        let other = flow.subject(direction.opposite());
        let is_covered = other.at.is_in_blocks_of(rule);
        let peers = rule.peers.iter().map(|peer| match peer {
            Peer::Block(block) if is_covered && other.at.straddles(block) => Vec::new(),
            peer => of_peer(inventory, peer, other),
        });
        let (peer, mut reasons) =
            peers.enumerate().min_by_key(|(_, reasons)| distance(reasons)).unwrap_or_default();
        let rule_ref = inventory.rule_ref(policy, direction, origin.rule);
        let port = of_ports(&rule.ports, flow);
        let at = match &port {
            Some((index, _)) if reasons.is_empty() => rule_ref.port(*index),
            _ => rule_ref.peer(Some(peer)),
        };
        reasons.extend(port.map(|(_, reason)| reason));
        Miss { at, reasons }
    });
    // Beside a Deny, which is a reason in itself, only an exception that is close is worth naming.
    let is_near =
        |miss: &Miss| !miss.reasons.is_empty() && (until.is_none() || distance(&miss.reasons).0 <= LABEL);
    misses.filter(is_near).min_by_key(|miss| distance(&miss.reasons))
}

fn distance(reasons: &[Reason]) -> (usize, usize) {
    reasons.iter().fold((0, 0), |sum, reason| (sum.0 + reason.distance.0, sum.1 + reason.distance.1))
}

fn of_peer(inventory: &Inventory, peer: &Peer, flow_end: FlowEndpoint<'_>) -> Vec<Reason> {
    let namespace = flow_end.pod.and_then(|pod| inventory.cluster.namespaces.get(&pod.id.namespace));
    let address = match flow_end.at {
        _ if let [name] = flow_end.names => format!("the address of {name}"),
        Location::Address(address) => address.to_string(),
        Location::Within(_) => "no address yet".into(),
    };
    let reason =
        |on, found, far| vec![Reason { on, wanted: describe::peer(peer), found, distance: (far, 0) }];
    match (peer, flow_end.pod.zip(namespace)) {
        _ if inventory.cluster.is_peer(peer, flow_end) => Vec::new(),
        (Peer::Pods(selector), Some((pod, namespace))) => {
            let of_namespace = of_labels("namespace-label", &selector.namespaces, &namespace.labels);
            of_namespace.chain(of_labels("label", &selector.pods, &pod.labels)).collect()
        }
        (Peer::Pods(_), None) => {
            reason("peer", format!("an end that is not on the pod network ({address})"), OTHER_KIND)
        }
        (Peer::Block(_) | Peer::Nodes(_), pod) => reason(
            "address",
            address,
            if pod.is_none() && flow_end.names.is_empty() { LABEL } else { OTHER_KIND },
        ),
        (Peer::Domain(pattern), _) if let [name] = flow_end.names => vec![of_name(pattern, name)],
        (Peer::Domain(_) | Peer::Nobody, _) => reason("peer", address, OTHER_KIND),
    }
}

/// A pattern under the same domain is nearer than any that is only spelt alike.
fn of_name(pattern: &DomainPattern, name: &DomainName) -> Reason {
    const PER_LABEL: usize = 256;
    let (wanted, found) = (pattern.as_str(), name.as_str());
    let shared = wanted.rsplit('.').zip(found.rsplit('.')).take_while(|(one, other)| one == other).count();
    let spelling = (found.split('.').count() - shared) * PER_LABEL + strsim::levenshtein(wanted, found);
    let hint = if wanted.strip_prefix("*.") == Some(found) { " (the star needs a label)" } else { "" };
    Reason { on: "name", wanted: format!("{wanted}{hint}"), found: found.into(), distance: (LABEL, spelling) }
}

fn of_labels<'a>(
    on: &'static str,
    selector: &'a Selector,
    labels: &'a Labels,
) -> impl Iterator<Item = Reason> {
    selector.requirements().iter().filter(|requirement| !requirement.matches(labels)).map(
        move |requirement| {
            let (key, value) = (&requirement.key, labels.get(&requirement.key));
            let (on, wanted, found) = match (&requirement.operator, value) {
                (Operator::In(names), Some(name)) if on != "label" && key == NAMESPACE_NAME_LABEL => {
                    ("namespace", describe::list(names), name.to_string())
                }
                (_, Some(value)) => (on, describe::requirement(requirement), format!("{key}={value}")),
                (_, None) => (on, describe::requirement(requirement), format!("no {key}")),
            };
            Reason { on, distance: (LABEL, strsim::levenshtein(&wanted, &found)), wanted, found }
        },
    )
}

/// The index of the nearest entry, unless one matches.
fn of_ports(ports: &[Port], flow: &ResolvedFlow<'_>) -> Option<(usize, Reason)> {
    let found = describe::port(flow.port);
    let is_miss = !ports.iter().any(|port| flow.is_port(port));
    let described =
        ports.iter().filter(|_| is_miss).map(|port| match (port, Ports::of(port, flow.destination.pod)) {
            (Port::Named(port), meaning) if meaning.is_empty() => {
                format!("{}/{} (which the destination does not name)", port.protocol, port.name)
            }
            (Port::Named(port), meaning) => format!("{meaning} (named {})", port.name),
            (_, meaning) => meaning.to_string(),
        });
    let described = Vec::from_iter(described);
    let spellings = described.iter().map(|wanted| strsim::levenshtein(wanted, &found));
    let (index, spelling) = spellings.enumerate().min_by_key(|(_, spelling)| *spelling)?;
    Some((
        index,
        Reason { on: "port", wanted: describe::first_few(described), found, distance: (PORT, spelling) },
    ))
}
