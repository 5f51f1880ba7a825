//! Every allowed connection between workloads, address ranges, domain names and selectors that match nothing.

mod names;
mod reachability;
mod selectors;

use std::{collections::HashMap, hash::Hash, net::IpAddr, slice};

use ipnet::IpNet;
use itertools::Itertools;
pub(crate) use names::{Names, Wanted};
use policy::{Direction, DomainPattern, Name, PodSelector, Port, Selector, step};
pub(crate) use reachability::Reachability;
pub use selectors::Selectors;
use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{
    addressing::{Family, cidrs, edges, is_inside},
    describe,
    inventory::ObjectRef,
    matrix::{Matrix, Remote},
    ports::{PortSummary, Ports},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, derive_more::Display)]
#[serde(untagged)]
pub enum ConnectionPeer<'a> {
    Workload(&'a ObjectRef),
    /// The addresses in them that no pod has.
    #[display("{}", cidrs.iter().join(" "))]
    Ranges {
        cidrs: Vec<IpNet>,
    },
    /// A wildcard stands for the names under it that no narrower pattern of the workload's rules matches.
    #[display("{pattern}")]
    Domain {
        #[serde(rename = "domainName", serialize_with = "as_text")]
        pattern: &'a DomainPattern,
    },
    /// Pods that the input does not have.
    #[display("{}", describe::pods(_0))]
    #[serde(serialize_with = "as_pods")]
    Pods(&'a PodSelector),
    /// The same for nodes.
    #[display("{}", describe::nodes(_0))]
    #[serde(serialize_with = "as_nodes")]
    Nodes(&'a Selector),
}

fn as_pods<S: Serializer>(
    PodSelector { namespaces, pods }: &PodSelector,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let selectors = [("namespaceSelector", namespaces), ("podSelector", pods)];
    serializer.collect_map(selectors.map(|(key, selector)| (key, describe::selector(selector))))
}

fn as_nodes<S: Serializer>(selector: &Selector, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map([("nodeSelector", describe::selector(selector))])
}

fn as_text<S: Serializer>(pattern: &DomainPattern, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(pattern.as_str())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection<'a> {
    pub from: ConnectionPeer<'a>,
    pub to: ConnectionPeer<'a>,
    /// Those of any of its pods, in any address family.
    pub ports: Ports,
    /// Those that are known only by name, since the destination is a selector.
    pub named_ports: Vec<&'a Port>,
    /// Some pods, one family, or some of a name's possible addresses have fewer.
    pub partly: bool,
}

impl PortSummary {
    pub fn joining<'a>(self, from: ConnectionPeer<'a>, to: ConnectionPeer<'a>) -> Connection<'a> {
        Connection { from, to, ports: self.ports, named_ports: Vec::new(), partly: self.partly }
    }
}

/// Those with an end in `namespace`, if one is given. They are made one workload at a time.
pub fn reach<'a>(matrix: &'a Matrix<'a>, namespace: Option<&'a str>) -> impl Iterator<Item = Connection<'a>> {
    let (workloads, mut rows) = (&matrix.classes.inventory.workloads, Reachability::new(matrix, namespace));
    workloads.iter().zip(&matrix.classes.by_workload).enumerate().flat_map(move |(index, (workload, own))| {
        let is_wanted = namespace.is_none_or(|namespace| workload.id.namespace == namespace);
        let outside = |direction| {
            if !is_wanted {
                return Vec::new();
            }
            let boundaries =
                own.by_family.iter().flatten().flat_map(|class| matrix.boundaries(*class, direction));
            with_ranges(&workload.id, direction, boundaries.collect(), |address| {
                let classes = own.by_family[Family::of(address) as usize].iter();
                classes.map(|class| matrix.allowed(*class, direction, Remote::Address(address))).collect()
            })
        };
        let inside = destinations(matrix, &mut rows, index).into_iter();
        let inside = inside.map(|(to, summary)| {
            summary
                .joining(ConnectionPeer::Workload(&workload.id), ConnectionPeer::Workload(&workloads[to].id))
        });
        let pods = own.by_family.iter().flatten().filter(|_| is_wanted);
        let pods = Vec::from_iter(pods.map(|class| (matrix.classes[*class].family, *class)));
        let names = Names::new(pods.iter().map(|(_, class)| (matrix, *class)), matrix.classes.addressing)
            .summaries(&pods, Wanted::All, |class, name| matrix.allowed(*class, Direction::Egress, name));
        let names = with_names(&workload.id, names);
        outside(Direction::Ingress).into_iter().chain(inside).chain(outside(Direction::Egress)).chain(names)
    })
}

/// The workloads that one may reach, in order. One reaches itself if one of its pods may reach
/// another, so a bare pod does not.
fn destinations(
    matrix: &Matrix<'_>,
    rows: &mut Reachability<'_>,
    source: usize,
) -> Vec<(usize, PortSummary)> {
    let classes = matrix.classes;
    let (from, is_bare) =
        (&classes.by_workload[source].by_family, classes.inventory.workloads[source].id.kind == "Pod");
    let mut found = Vec::new();
    for class in from.iter().flatten() {
        for (to, ports) in rows.of(*class) {
            let workloads = classes[*to].workloads.iter().filter(|to| !(is_bare && **to == source));
            found.extend(workloads.map(|to| (*to, ports.clone())));
        }
    }
    found.sort_unstable_by_key(|(to, _)| *to);
    let summary = |pairs: &[(usize, Ports)]| {
        let to = pairs[0].0;
        let all: usize =
            from.iter().zip(&classes.by_workload[to].by_family).map(|(from, to)| from.len() * to.len()).sum();
        let denied = (pairs.len() < all).then(Ports::default);
        (to, pairs.iter().map(|(_, ports)| ports.clone()).chain(denied).collect())
    };
    found.chunk_by(|one, other| one.0 == other.0).map(summary).collect()
}

/// Joins the intervals between `boundaries` that have the same ports into one connection.
pub(crate) fn with_ranges<'a>(
    workload: &'a ObjectRef,
    direction: Direction,
    boundaries: Vec<IpAddr>,
    summary: impl Fn(IpAddr) -> PortSummary,
) -> Vec<Connection<'a>> {
    let groups = group(boundaries, summary).into_iter().filter(|(summary, _)| !summary.ports.is_empty());
    let connect = |(summary, cidrs): (PortSummary, _)| {
        let (own, far) = (ConnectionPeer::Workload(workload), ConnectionPeer::Ranges { cidrs });
        if direction == Direction::Egress { summary.joining(own, far) } else { summary.joining(far, own) }
    };
    groups.map(connect).collect()
}

pub(crate) fn with_names<'a>(
    workload: &'a ObjectRef,
    names: Vec<(&'a DomainPattern, PortSummary)>,
) -> impl Iterator<Item = Connection<'a>> {
    names.into_iter().map(|(pattern, summary)| {
        summary.joining(ConnectionPeer::Workload(workload), ConnectionPeer::Domain { pattern })
    })
}

fn group<K: Clone + Eq + Hash>(boundaries: Vec<IpAddr>, key: impl Fn(IpAddr) -> K) -> Vec<(K, Vec<IpNet>)> {
    let boundaries = boundaries.into_iter().sorted_unstable().dedup();
    let mut intervals = Vec::from_iter(boundaries.map(|first| (first, key(first))));
    intervals.dedup_by(|next, kept| next.0.is_ipv4() == kept.0.is_ipv4() && next.1 == kept.1);
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for (index, (first, key)) in intervals.iter().enumerate() {
        let next = intervals.get(index + 1).filter(|(next, _)| next.is_ipv4() == first.is_ipv4());
        let last = next
            .and_then(|(next, _)| step(*next, -1))
            .unwrap_or(Family::of(*first).everywhere()[0].broadcast());
        let place = *places.entry(key).or_insert_with(|| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.extend(cidrs((*first, last)));
    }
    groups
}

impl Serialize for Connection<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        fields.serialize_entry("from", &self.from)?;
        fields.serialize_entry("to", &self.to)?;
        fields.serialize_entry("ports", &self.port_names())?;
        if let Some(pass) = self.ports.other_protocols() {
            fields.serialize_entry("otherProtocols", &pass)?;
        }
        if self.partly {
            fields.serialize_entry("partly", &true)?;
        }
        fields.end()
    }
}

impl Connection<'_> {
    pub fn port_names(&self) -> Vec<String> {
        self.ports.names().into_iter().chain(port_names(&self.named_ports)).collect()
    }

    pub fn describe_ports(&self) -> String {
        describe_ports(&self.ports, &self.named_ports, self.partly)
    }
}

pub(crate) fn describe_ports(numbers: &Ports, named: &[&Port], partly: bool) -> String {
    let numbers = (!numbers.is_empty()).then(|| numbers.to_string());
    describe::list(numbers.into_iter().chain(port_names(named))) + if partly { " (partly)" } else { "" }
}

pub(crate) fn port_names(ports: &[&Port]) -> impl Iterator<Item = String> {
    ports.iter().map(|port| describe::ports(slice::from_ref(port)))
}

impl<'a> ConnectionPeer<'a> {
    /// The one namespace that its pods are in.
    pub(crate) fn namespace(&self) -> Option<&'a Name> {
        match self {
            Self::Workload(id) => Some(&id.namespace),
            Self::Pods(selector) => selector.namespaces.named_namespace(),
            Self::Ranges { .. } | Self::Domain { .. } | Self::Nodes(_) => None,
        }
    }

    /// For people: ranges are named by what they leave out, where that is shorter.
    pub fn brief(&self) -> String {
        let Self::Ranges { cidrs } = self else { return self.to_string() };
        let describe = |cidrs: &[IpNet]| {
            let whole = Family::of(cidrs[0].addr()).everywhere()[0];
            let around = std::iter::successors(Some(cidrs[0]), IpNet::supernet)
                .find(|net| cidrs.iter().all(|cidr| net.contains(cidr)));
            let around = around.unwrap_or(whole);
            let bounds =
                cidrs.iter().chain([&around]).flat_map(|cidr| edges((cidr.network(), cidr.broadcast())));
            let is_hole = |address| around.contains(&address) && !is_inside(cidrs, address);
            match group(bounds.collect(), is_hole).into_iter().find(|(is_hole, _)| *is_hole) {
                Some((_, holes)) if holes.len() + 1 < cidrs.len() => {
                    format!("{around} except {}", holes.iter().join(" "))
                }
                _ => cidrs.iter().join(" "),
            }
        };
        let families = cidrs.chunk_by(|one, other| one.addr().is_ipv4() == other.addr().is_ipv4());
        families.map(describe).join(", ")
    }
}
