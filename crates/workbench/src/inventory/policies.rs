//! Where each part of a policy was written.

use k8s::{
    fault::decode,
    objects::{MOST_ENTRIES, NetworkPolicy, Object as _},
};
use loader::yaml::{Shape, Tree};
use policy::{Direction, PerDirection, Policy, Protocol};

use super::{
    extractor::Extractor,
    model::{Field, PeerForm, PolicySource, RuleSource},
};

/// The objects and commas of a tree as JSON.
fn entries(tree: &Tree<'_>) -> usize {
    let own = usize::from(matches!(tree.shape, Shape::Fields(_))) + tree.children().count().saturating_sub(1);
    own + tree.children().map(entries).sum::<usize>()
}

impl Extractor<'_> {
    /// What the agent enforces in place of a NetworkPolicy that it finds too long to decode.
    pub(super) fn undecoded(&self, policy: &Policy) -> Option<Policy> {
        if policy.id.is_cluster_scoped() || entries(&self.tree["spec"]) <= MOST_ENTRIES {
            return None;
        }
        let object = decode::<NetworkPolicy>(&self.tree.to_value()).ok()?;
        Some(*object.convert_within_limits(&policy.id).err()?.fallback?)
    }

    pub(super) fn policy_source(&mut self, policy: &Policy) -> PolicySource {
        if let Some(fault) = &policy.fault {
            self.warn(self.tree, &format!("it is not enforced as written: {fault}"));
        }
        let (tree, spec) = (self.tree, &self.tree["spec"]);
        let in_spec = |key: &str| self.field(format!("spec.{key}"), &spec[key]);
        let is_ignored = |direction: &Direction| {
            policy.rules[*direction].is_none() && !spec[&direction.to_string()].items().is_empty()
        };
        let ignored = Direction::ALL.into_iter().filter(is_ignored);
        let lists = ["spec.ingress[].from[]", "spec.egress[].to[]"].into_iter();
        let patterns = lists.flat_map(|peers| {
            ["ipBlock.cidr", "ipBlock.except[]", "networks[]"].map(|cidr| format!("{peers}.{cidr}"))
        });
        let cidrs = patterns.flat_map(|pattern| tree.find(&pattern));
        PolicySource {
            subject: in_spec(if policy.id.is_cluster_scoped() { "subject" } else { "podSelector" }),
            priority: in_spec("priority"),
            rules: PerDirection::from_fn(|direction| {
                let rules = tree.find(&format!("spec.{direction}[]")).into_iter();
                rules.map(|(path, rule)| self.rule(path, rule, direction)).collect()
            }),
            ignored: ignored.map(|direction| (direction, in_spec(&direction.to_string()))).collect(),
            cidrs: cidrs
                .map(|(path, cidr)| (cidr.text().unwrap_or_default().into(), self.field(path, cidr)))
                .collect(),
        }
    }

    /// In the model each network and each domain name is a peer, and a port name without a protocol is a port for each.
    fn rule(&self, path: String, rule: &Tree<'_>, direction: Direction) -> RuleSource {
        let under = |rest: &str, tree: &Tree<'_>| -> Field { self.field(format!("{path}.{rest}"), tree) };
        let mut peers = Vec::new();
        for (at, peer) in rule.find(if direction == Direction::Ingress { "from[]" } else { "to[]" }) {
            let form = match (peer["namespaceSelector"].is_null(), peer["podSelector"].is_null()) {
                (false, true) => PeerForm::OnlyNamespaceSelector,
                (true, false) => PeerForm::OnlyPodSelector,
                _ => PeerForm::Other,
            };
            match &[peer.find("networks[]"), peer.find("domainNames[]")].concat()[..] {
                [] => peers.push((form, under(&at, peer))),
                items => peers
                    .extend(items.iter().map(|(rest, item)| (form, under(&format!("{at}.{rest}"), item)))),
            }
        }
        let mut ports = Vec::new();
        for (at, port) in [rule.find("ports[]"), rule.find("protocols[]")].concat() {
            let count = if port["destinationNamedPort"].is_null() { 1 } else { Protocol::ALL.len() };
            ports.extend(std::iter::repeat_n(under(&at, port), count));
        }
        RuleSource { field: self.field(path, rule), peers, ports }
    }
}
