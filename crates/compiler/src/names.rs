//! The names in the table.
//!
//! A running node keeps its table across upgrades, so these are a stored format. A name
//! depends only on what it stands for, and must always stand for the same kind of set or the
//! same hook: a layout that changes either takes new names.

use engine::{Group, Profile, Scope};
use nft::{Family, Name};
use policy::{Direction, Operator, PodSelector, Selector};
use sha2::{Digest as _, Sha256};

/// In the `inet` family.
pub const TABLE: &str = "podfence";
/// Enforces in its place while a table that cannot be changed in place is rebuilt.
pub const STAND_IN_TABLE: &str = "podfence_changeover";
/// The lease on which the closure of unclaimed addresses hangs.
pub const CLOSURE: &str = "closure";

/// An empty chain that records which layout wrote the table.
pub(crate) const LAYOUT: &str = "layout_1";
pub(crate) const POD_INTERFACES: &str = "pod_interfaces";

/// The verdict map of every local address.
pub(crate) fn pods(direction: Direction, family: Family) -> Name {
    format!("{direction}_pods{}", digit(family)).into()
}

/// The guard: the local addresses that are isolated.
pub(crate) fn isolated(direction: Direction, family: Family) -> Name {
    format!("{direction}_isolated{}", digit(family)).into()
}

/// Every local address. Older kernels cannot use a map as a set.
pub(crate) fn local(family: Family) -> Name {
    format!("local_pods{}", digit(family)).into()
}

pub(crate) fn hairpin(family: Family) -> Name {
    format!("hairpin{}", digit(family)).into()
}

pub(crate) fn allowed_sources(family: Family) -> Name {
    format!("allowed_sources{}", digit(family)).into()
}

pub(crate) fn trusted_sources(family: Family) -> Name {
    format!("trusted_sources{}", digit(family)).into()
}

pub(crate) fn node_addresses(family: Family) -> Name {
    format!("node_addresses{}", digit(family)).into()
}

/// Whether a chain or set is a profile's or a group's, and not part of the frame.
pub fn is_from_policies(name: &str) -> bool {
    name.contains('/')
}

/// What an element of a set does to a packet that matches it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Allows,
    Denies,
    /// Drops an address that the map failed to decide.
    Guards,
    /// Matters only while the address is in the map.
    Accompanies,
}

pub(crate) fn role(set: &str) -> Role {
    if set == POD_INTERFACES || set == CLOSURE {
        Role::Denies
    } else if set.starts_with("egress_isolated") || set.starts_with("ingress_isolated") {
        Role::Guards
    } else if set.starts_with("hairpin") || set.starts_with("local_pods") {
        Role::Accompanies
    } else {
        Role::Allows
    }
}

/// Such as `ingress/shop/web-and-2-more/…`: the first policy for people, and a digest of all.
pub(crate) fn profile(profile: &Profile) -> Name {
    let mut digest = Digest::default();
    for policy in &profile.policies {
        digest.text(&policy.namespace).text(&policy.name);
    }
    let mut name = profile.direction.to_string();
    if let [first, others @ ..] = &profile.policies[..] {
        for part in [&first.namespace, &first.name] {
            name.push('/');
            let plain = |c: char| if c.is_ascii_alphanumeric() || matches!(c, '-' | '.') { c } else { '_' };
            name.extend(part.chars().take(63).map(plain));
        }
        if !others.is_empty() {
            name += &format!("-and-{}-more", others.len());
        }
    }
    if profile.policies.is_empty() {
        return format!("{name}/unknown-pod").into();
    }
    format!("{name}/{}", digest.finish()).into()
}

/// A function from a family to the name of the group's set in it.
pub(crate) fn group(group: &Group) -> impl Fn(Family) -> Name {
    let mut digest = Digest::default();
    let kind = match group {
        Group::Pods(selectors) => {
            digest.selectors(selectors);
            "peers"
        }
        Group::Ports(scope, ports) => {
            match scope {
                Scope::Local => digest.text("local"),
                Scope::Everywhere => digest.text("everywhere"),
                Scope::Selected(selectors) => digest.text("selected").selectors(selectors),
            };
            for port in ports {
                digest.text(port.protocol.as_str()).text(&port.name);
            }
            "ports"
        }
        Group::Blocks(blocks) => {
            for (first, last) in blocks.ranges() {
                digest.text(&first.to_string()).text(&last.to_string());
            }
            "blocks"
        }
    };
    let digest = digest.finish();
    move |family| format!("{kind}{}/{digest}", digit(family)).into()
}

fn digit(family: Family) -> char {
    family.pick('4', '6')
}

/// Tenants choose the input, so the hash is cryptographic and every part carries its length.
#[derive(Default)]
struct Digest(Sha256);

impl Digest {
    const BYTES: usize = 12;

    fn count(&mut self, count: usize) -> &mut Self {
        self.0.update((count as u64).to_be_bytes());
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.count(text.len()).0.update(text);
        self
    }

    fn selectors(&mut self, selectors: &[PodSelector]) -> &mut Self {
        self.count(selectors.len());
        for selector in selectors {
            self.selector(&selector.namespaces).selector(&selector.pods);
        }
        self
    }

    fn selector(&mut self, selector: &Selector) -> &mut Self {
        self.count(selector.requirements().len());
        for requirement in selector.requirements() {
            let (operator, values) = match &requirement.operator {
                Operator::In(values) => ("In", Some(values)),
                Operator::NotIn(values) => ("NotIn", Some(values)),
                Operator::Exists => ("Exists", None),
                Operator::DoesNotExist => ("DoesNotExist", None),
            };
            self.text(&requirement.key).text(operator).count(values.map_or(0, |values| values.len()));
            for value in values.into_iter().flatten() {
                self.text(value);
            }
        }
        self
    }

    fn finish(self) -> String {
        self.0.finalize()[..Self::BYTES].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
