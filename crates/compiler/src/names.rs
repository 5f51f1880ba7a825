//! The names in the table.
//!
//! A running node keeps its table across upgrades, so these are a stored format. A name
//! depends only on what it stands for. Where a name has come to stand for another kind of set or
//! another hook, the table is replaced and not changed in place.

use std::sync::Arc;

use engine::{Group, Profile, Scope};
use nft::{Family, Name, Rule, Side, TableId};
use policy::{Action, Direction, Id, Origin, PodSelector, Selector};
use sha2::{Digest as _, Sha256};

use crate::{Cause, ChainRole, Layout, SetRole, plan::role::original};

pub const TABLE: TableId = TableId::inet("podfence");
/// Evaluates the audited policies too, while there are any. It drops nothing.
pub const AUDIT_TABLE: TableId = TableId::inet("podfence_audit");
/// Every table of podfence's, with the temporary one that takes its place while it is replaced.
pub const TABLES: [(TableId, TableId); 4] = {
    let (changeover, audit_changeover) =
        (TableId::inet("podfence_changeover"), TableId::inet("podfence_audit_changeover"));
    [
        (TABLE, changeover),
        (TABLE.in_bridge(), changeover.in_bridge()),
        (AUDIT_TABLE, audit_changeover),
        (AUDIT_TABLE.in_bridge(), audit_changeover.in_bridge()),
    ]
};

/// The switch that lets everything through for a time.
pub const PAUSED: &str = "paused";
/// Counts the denied and audited packets that were not logged.
pub const SUPPRESSED: &str = "suppressed";

pub(crate) const LAYOUT: Layout = Layout { version: "layout_2", set_role, chain_role };
pub(crate) const BRIDGE_LAYOUT: Layout = Layout { version: "layout_1", set_role, chain_role };
pub(crate) const REVERSE_PATH: &str = "reverse_path";
pub(crate) const DESTINATIONS: &str = "destinations";
pub(crate) const MULTICAST: &str = "multicast";
pub(crate) const OVERLAY: &str = "overlay";
pub(crate) const FROM_PODS: &str = "prerouting_sources";
/// An empty chain that marks a table which was written without the cluster-wide policies.
pub(crate) const PARTIAL: &str = "cluster_policies_unread";
pub(crate) const POD_INTERFACES: &str = "pod_interfaces";
/// It has UDP while an agent is there to send held answers on.
pub(crate) const DNS_HOLDING: &str = "dns_holding";
/// It has TCP for a moment after an answer by TCP, which nothing holds.
pub(crate) const DNS_TCP_ANSWERED: &str = "dns_tcp_answered";
pub(crate) const HOST_INTERFACES: &str = "host_interfaces";

/// The chains of the inet table whose rules lapse when podfence is removed.
pub(crate) fn lapsing() -> Vec<Name> {
    let by_direction =
        Direction::ALL.into_iter().flat_map(|direction| [unclaimed(direction), link_local(direction)]);
    by_direction.chain([REVERSE_PATH, DESTINATIONS, MULTICAST, OVERLAY].map(Name::from)).collect()
}

/// Each pod's interface, with each of its addresses.
pub(crate) fn bindings(family: Family) -> Name {
    format!("bindings{}", digit(family)).into()
}

/// Each address with its bridge port and its MAC address, so that one lookup checks most frames.
pub(crate) fn source_bindings(family: Family) -> Name {
    format!("source_bindings{}", digit(family)).into()
}

/// The addresses that only the interfaces they are bound to may use.
pub(crate) fn held(family: Family) -> Name {
    format!("held{}", digit(family)).into()
}

/// The IPv6 addresses, link-local ones included, of the local pods that are not isolated.
pub(crate) fn open(direction: Direction) -> Name {
    format!("{direction}_open6").into()
}

pub(crate) fn link_local(direction: Direction) -> Name {
    format!("{direction}_link_local").into()
}

/// The verdict map of every local address.
pub(crate) fn pods(direction: Direction, family: Family) -> Name {
    format!("{direction}_pods{}", digit(family)).into()
}

/// The guard: the local addresses that are isolated.
pub(crate) fn isolated(direction: Direction, family: Family) -> Name {
    format!("{direction}_isolated{}", digit(family)).into()
}

/// Every local address, link-local ones included. Older kernels cannot use a map as a set.
pub(crate) fn local(family: Family) -> Name {
    format!("local_pods{}", digit(family)).into()
}

/// Every local address, with the count of its packets that were denied, or else audited.
pub fn pod_counts(denied: bool, direction: Direction, family: Family) -> Name {
    format!("{}{}", unowned_count(denied, direction), digit(family)).into()
}

/// The counter of those that were no local pod's.
pub fn unowned_count(denied: bool, direction: Direction) -> Name {
    format!("count_{}_{direction}", if denied { "denied" } else { "audited" }).into()
}

/// Such as `allowed/shop/db/…/ingress0`.
pub(crate) fn rule_count(Origin { policy, direction, rule, .. }: &Origin) -> Name {
    format!("allowed{}/{direction}{rule}", of_policies([policy].into_iter())).into()
}

pub(crate) fn meter(side: Side, family: Family) -> Name {
    format!("{}{}", side.pick("log_senders", "log_receivers"), digit(family)).into()
}

/// The addresses of the local pods that a domain rule selects.
pub(crate) fn dns_clients(family: Family) -> Name {
    format!("dns_clients{}", digit(family)).into()
}

pub(crate) fn dns_servers(family: Family) -> Name {
    format!("dns_servers{}", digit(family)).into()
}

pub(crate) fn in_family(name: &str, family: Family) -> Name {
    format!("{name}{}", digit(family)).into()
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

/// Closes the unclaimed addresses.
pub(crate) fn unclaimed(direction: Direction) -> Name {
    format!("{direction}_unclaimed").into()
}

/// Where the chain of a pod's NetworkPolicies ends.
pub(crate) fn deny(direction: Direction) -> Name {
    format!("deny_{direction}").into()
}

/// Such as `stop_ingress_rule`: where a denial is recorded and carried out.
pub(crate) fn deny_chain(kind: &str, direction: Direction, cause: Cause) -> Name {
    format!("{kind}_{direction}_{}", cause.to_string().replace('-', "_")).into()
}

/// Such as `ingress/shop/web-and-2-more/…`: the first policy for people, and a digest of all.
pub(crate) fn profile(Profile { direction, policies, .. }: &Profile) -> Name {
    if policies.is_empty() {
        return format!("{direction}/unknown-pod").into();
    }
    format!("{direction}{}", of_policies(policies.iter())).into()
}

/// Such as `ingress/shop/web/…/branch_…`: a part of a long chain.
pub(crate) fn branch(root: &str, rules: &[Rule]) -> Name {
    let mut digest = Digest::default();
    rules.iter().for_each(|rule| _ = digest.text(&rule.to_string()));
    format!("{root}/branch_{}", digest.finish()).into()
}

/// Stands for a rule in the name of a tier's branch.
pub(crate) struct RuleDigest([u8; 32]);

impl RuleDigest {
    pub fn of(rule: &Rule) -> Self {
        Self(Sha256::digest(rule.to_string()).into())
    }
}

/// Such as `admin_ingress/branch_…`, for a part of `admin_ingress/tenants/…`.
pub(crate) fn tier_branch<'a>(tier: &str, rules: impl Iterator<Item = &'a RuleDigest>) -> Name {
    let mut digest = Digest::default();
    rules.for_each(|rule| digest.0.update(rule.0));
    format!("{}/branch_{}", tier.split('/').next().unwrap_or(tier), digest.finish()).into()
}

/// The chain or set that a name stands for, or is a copy or a branch of.
pub(crate) fn whole(name: &str) -> &str {
    let name = original(name);
    name.rsplit_once('/').filter(|(_, last)| last.starts_with("branch_")).map_or(name, |(root, _)| root)
}

/// Such as `rules0_ingress/tenants/…`: one run of a ClusterNetworkPolicy's rules.
pub(crate) fn run(profile: &Profile, number: usize) -> Name {
    format!("rules{number}_{}{}", profile.direction, of_policies(profile.policies.iter())).into()
}

/// Such as `admin_ingress/tenants-and-2-more/…`: the policies of one tier, in order.
pub(crate) fn tier(tier: &str, direction: Direction, profiles: &[Arc<Profile>]) -> Name {
    format!("{tier}_{direction}{}", of_policies(profiles.iter().flat_map(|profile| &profile.policies))).into()
}

/// The chain that leads a pod through the chains of its tiers.
pub(crate) fn tiers<'a>(direction: Direction, chains: impl Iterator<Item = &'a Name>) -> Name {
    let mut digest = Digest::default();
    chains.for_each(|chain| _ = digest.text(chain));
    format!("tiers_{direction}/{}", digest.finish()).into()
}

fn of_policies<'a>(mut policies: impl Iterator<Item = &'a Id> + Clone) -> String {
    let mut digest = Digest::default();
    for policy in policies.clone() {
        digest.text(&policy.namespace).text(&policy.name);
    }
    let mut name = String::new();
    let parts = policies.next().into_iter().flat_map(|first| [&first.namespace, &first.name]);
    for part in parts.filter(|part| !part.is_empty()) {
        name.push('/');
        let plain = |c: char| if c.is_ascii_alphanumeric() || matches!(c, '-' | '.') { c } else { '_' };
        name.extend(part.chars().take(63).map(plain));
    }
    if let others @ 1.. = policies.count() {
        name += &format!("-and-{others}-more");
    }
    format!("{name}/{}", digest.finish())
}

/// A function from a family to the name of the group's set in it.
pub(crate) fn group(group: &Group) -> impl Fn(Family) -> Name {
    let mut digest = Digest::default();
    let kind = match group {
        Group::Pods(_, selectors) => {
            digest.selectors(selectors);
            "peers"
        }
        Group::Except(selectors) => {
            digest.selectors(selectors);
            "except"
        }
        Group::Nodes(_, selectors) => {
            selectors.iter().for_each(|selector| _ = digest.selector(selector));
            "nodes"
        }
        Group::Ports(_, scope, ports) => {
            match scope {
                Scope::Local => digest.text("local"),
                Scope::Everywhere => digest.text("everywhere"),
                Scope::Selected(selectors) => digest.text("selected").selectors(selectors),
            };
            for port in ports {
                digest.text(&port.protocol.to_string()).text(&port.name);
            }
            "ports"
        }
        Group::Blocks(_, blocks) => {
            for (first, last) in blocks.ranges() {
                digest.text(&first.to_string()).text(&last.to_string());
            }
            "blocks"
        }
        Group::Domain(pattern) => {
            digest.text(pattern.as_str());
            "domain"
        }
    };
    let role = match group.action() {
        Action::Deny if matches!(group, Group::Except(_)) => "",
        Action::Deny => "deny_",
        Action::Pass => "pass_",
        Action::Accept => "",
    };
    let digest = digest.finish();
    move |family| format!("{role}{kind}{}/{digest}", digit(family)).into()
}

/// The role of a group's set that was read back. Any other name has none.
fn set_role(name: &str) -> Option<SetRole> {
    let kind = name.split_once('/')?.0.strip_suffix(['4', '6'])?;
    let (role, kind) = match kind.split_once('_') {
        None if kind == "except" => return Some(SetRole::Denies),
        None => (SetRole::Allows, kind),
        Some(("deny", kind)) => (SetRole::Denies, kind),
        Some(("pass", kind)) => (SetRole::Passes, kind),
        Some(_) => return None,
    };
    ["peers", "nodes", "ports", "blocks"].contains(&kind).then_some(role)
}

/// The same of a chain that was made for policies.
fn chain_role(name: &str) -> Option<ChainRole> {
    let kind = name.split_once('/')?.0;
    match kind.strip_suffix("ingress").or(kind.strip_suffix("egress"))?.replace(char::is_numeric, "").as_str()
    {
        "" if whole(name) == name => Some(ChainRole::Allows),
        "" => Some(ChainRole::Branch),
        "tiers_" | "admin_" | "baseline_" | "rules_" => Some(ChainRole::Ordered),
        _ => None,
    }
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
            let (operator, values) = (requirement.operator.as_ref(), requirement.operator.values());
            self.text(&requirement.key).text(operator).count(values.map_or(0, |values| values.len()));
            for value in values.into_iter().flatten() {
                self.text(value);
            }
        }
        self
    }

    fn finish(self) -> String {
        let mut number = [0; 16];
        number[16 - Self::BYTES..].copy_from_slice(&self.0.finalize()[..Self::BYTES]);
        format!("{:01$x}", u128::from_be_bytes(number), 2 * Self::BYTES)
    }
}
