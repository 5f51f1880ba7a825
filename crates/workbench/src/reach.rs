//! Every allowed connection between workloads and address ranges.

use std::{collections::HashMap, fmt, hash::Hash, net::IpAddr};

use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};
use policy::{Direction, inventory::Object, step};
use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{
    Family, Matrix, Ports,
    matrix::{Other, Rows},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Endpoint<'a> {
    Workload(&'a Object),
    /// The addresses in them that no pod has.
    Ranges {
        cidrs: Vec<IpNet>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection<'a> {
    pub from: Endpoint<'a>,
    pub to: Endpoint<'a>,
    /// Those of any of its pods, in any address family.
    pub ports: Ports,
    /// Some pods, or one family, have fewer.
    pub partly: bool,
}

/// The ports of several pods, or pairs of them, taken together.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Tally {
    pub ports: Ports,
    pub partly: bool,
}

impl FromIterator<Ports> for Tally {
    fn from_iter<I: IntoIterator<Item = Ports>>(each: I) -> Self {
        let mut each = each.into_iter();
        let first = Self { ports: each.next().unwrap_or_default(), partly: false };
        each.fold(first, |tally, next| {
            if next == tally.ports { tally } else { Self { ports: tally.ports.or(&next), partly: true } }
        })
    }
}

impl Tally {
    pub fn joining<'a>(self, from: Endpoint<'a>, to: Endpoint<'a>) -> Connection<'a> {
        Connection { from, to, ports: self.ports, partly: self.partly }
    }
}

/// Those with an end in `namespace`, if one is given. They are made one workload at a time.
pub fn reach<'a>(matrix: &'a Matrix<'a>, namespace: Option<&'a str>) -> impl Iterator<Item = Connection<'a>> {
    let (workloads, mut rows) = (&matrix.scene.inventory.workloads, Rows::new(matrix, namespace));
    workloads.iter().zip(&matrix.scene.casts).enumerate().flat_map(move |(index, (workload, cast))| {
        let outside = |direction| {
            if namespace.is_some_and(|namespace| workload.id.namespace != namespace) {
                return Vec::new();
            }
            let borders = cast.classes.iter().flatten().flat_map(|class| matrix.borders(*class, direction));
            with_ranges(&workload.id, direction, borders.collect(), |address| {
                let classes = cast.classes[Family::of(address) as usize].iter();
                classes.map(|class| matrix.end(*class, direction, Other::Address(address))).collect()
            })
        };
        let inside = destinations(matrix, &mut rows, index).into_iter();
        let inside = inside.map(|(to, tally)| {
            tally.joining(Endpoint::Workload(&workload.id), Endpoint::Workload(&workloads[to].id))
        });
        outside(Direction::Ingress).into_iter().chain(inside).chain(outside(Direction::Egress))
    })
}

/// The workloads that one may reach, in order. One reaches itself if one of its pods may reach
/// another, so a bare pod does not.
pub(crate) fn destinations(matrix: &Matrix<'_>, rows: &mut Rows<'_>, source: usize) -> Vec<(usize, Tally)> {
    let scene = matrix.scene;
    let (from, is_bare) = (&scene.casts[source].classes, scene.inventory.workloads[source].id.kind == "Pod");
    let mut found = Vec::new();
    for class in from.iter().flatten() {
        for (to, ports) in rows.of(*class) {
            let workloads = scene.classes[*to].workloads.iter().filter(|to| !(is_bare && **to == source));
            found.extend(workloads.map(|to| (*to, ports.clone())));
        }
    }
    found.sort_unstable_by_key(|(to, _)| *to);
    let tally = |pairs: &[(usize, Ports)]| {
        let to = pairs[0].0;
        let all: usize =
            from.iter().zip(&scene.casts[to].classes).map(|(from, to)| from.len() * to.len()).sum();
        let denied = (pairs.len() < all).then(Ports::default);
        (to, pairs.iter().map(|(_, ports)| ports.clone()).chain(denied).collect())
    };
    found.chunk_by(|one, other| one.0 == other.0).map(tally).collect()
}

/// Joins the stretches between `borders` that have the same ports into one connection.
pub(crate) fn with_ranges<'a>(
    workload: &'a Object,
    direction: Direction,
    borders: Vec<IpAddr>,
    tally: impl Fn(IpAddr) -> Tally,
) -> Vec<Connection<'a>> {
    let groups = group(borders, tally).into_iter().filter(|(tally, _)| !tally.ports.is_empty());
    let connect = |(tally, cidrs): (Tally, _)| match direction {
        Direction::Egress => tally.joining(Endpoint::Workload(workload), Endpoint::Ranges { cidrs }),
        Direction::Ingress => tally.joining(Endpoint::Ranges { cidrs }, Endpoint::Workload(workload)),
    };
    groups.map(connect).collect()
}

fn group<K: Clone + Eq + Hash>(mut borders: Vec<IpAddr>, key: impl Fn(IpAddr) -> K) -> Vec<(K, Vec<IpNet>)> {
    borders.sort_unstable();
    borders.dedup();
    let mut stretches = Vec::from_iter(borders.into_iter().map(|first| (first, key(first))));
    stretches.dedup_by(|next, kept| next.0.is_ipv4() == kept.0.is_ipv4() && next.1 == kept.1);
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for (index, (first, key)) in stretches.iter().enumerate() {
        let next = stretches.get(index + 1).filter(|(next, _)| next.is_ipv4() == first.is_ipv4());
        let last = next
            .and_then(|(next, _)| step(*next, -1))
            .unwrap_or(Family::of(*first).everywhere()[0].broadcast());
        let place = *places.entry(key).or_insert_with(|| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        match (*first, last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => {
                groups[place].1.extend(Ipv4Subnets::new(first, last, 0).map(IpNet::from))
            }
            (IpAddr::V6(first), IpAddr::V6(last)) => {
                groups[place].1.extend(Ipv6Subnets::new(first, last, 0).map(IpNet::from))
            }
            _ => {}
        }
    }
    groups
}

impl Serialize for Connection<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        fields.serialize_entry("from", &self.from)?;
        fields.serialize_entry("to", &self.to)?;
        fields.serialize_entry("ports", &self.ports.names())?;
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
    pub fn ports_in_words(&self) -> String {
        format!("{}{}", self.ports, if self.partly { " (partly)" } else { "" })
    }
}

impl Endpoint<'_> {
    /// For people: ranges are named by what they leave out, where that is shorter.
    pub fn brief(&self) -> String {
        let Self::Ranges { cidrs } = self else { return self.to_string() };
        let describe = |cidrs: &[IpNet]| {
            let whole = Family::of(cidrs[0].addr()).everywhere()[0];
            let around = std::iter::successors(Some(cidrs[0]), IpNet::supernet)
                .find(|net| cidrs.iter().all(|cidr| net.contains(cidr)));
            let around = around.unwrap_or(whole);
            let bounds = cidrs
                .iter()
                .chain([&around])
                .flat_map(|cidr| crate::scene::edges((cidr.network(), cidr.broadcast())));
            let is_hole = |address| {
                let after = cidrs.partition_point(|cidr| cidr.network() <= address);
                around.contains(&address)
                    && !cidrs[..after].last().is_some_and(|cidr| cidr.contains(&address))
            };
            match group(bounds.collect(), is_hole).into_iter().find(|(is_hole, _)| *is_hole) {
                Some((_, holes)) if holes.len() + 1 < cidrs.len() => {
                    format!("{around} except {}", spaced(&holes))
                }
                _ => spaced(cidrs),
            }
        };
        Vec::from_iter(
            cidrs.chunk_by(|one, other| one.addr().is_ipv4() == other.addr().is_ipv4()).map(describe),
        )
        .join(", ")
    }
}

fn spaced(cidrs: &[IpNet]) -> String {
    Vec::from_iter(cidrs.iter().map(IpNet::to_string)).join(" ")
}

impl fmt::Display for Endpoint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Workload(id) => id.fmt(f),
            Self::Ranges { cidrs } => f.write_str(&spaced(cidrs)),
        }
    }
}
