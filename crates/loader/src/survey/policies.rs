//! Policies, with the place of each of their parts.

use policy::{
    Direction, PerDirection, Policy, Protocol,
    inventory::{Field, PeerForm, Source, WrittenRule},
};

use crate::yaml::Tree;

use super::{Item, Reading, validation};
use crate::files::Error;
use k8s::{fault::decode, objects::Object};

impl Reading<'_> {
    /// A fault in a file is an error. One from an API server fails closed, as it does in the agent.
    pub(super) fn policy<O: Object<Model = Policy>>(&mut self) -> Result<Item, Error> {
        let found = self.found;
        let policy = if self.file.is_some() {
            let (_, policy) = found.convert::<O>(&self.id.namespace)?;
            validation::check(&found)?;
            policy
        } else {
            let object = decode::<O>(&found.tree.to_value()).map_err(|fault| found.error(&fault))?;
            object.convert(&self.id.id()).unwrap_or_else(|rejected| rejected.fallback.map(|policy| *policy))
        };
        let policy = policy.ok_or_else(|| {
            Error::new(found.file, found.tree.line, format!("{} is not understood", self.id))
        })?;
        if let Some(fault) = &policy.fault {
            self.warn(found.tree, &format!("it is not enforced as written: {fault}"));
        }
        let audit = &found.tree["metadata"]["annotations"]["podfence/audit"];
        if audit.text().is_some_and(|value| !matches!(value, "true" | "false")) {
            self.warn(audit, "podfence/audit is not \"true\", so the policy is enforced");
        }
        let source = self.source(&policy);
        Ok(Item::Policy(policy.into(), source.into()))
    }

    fn source(&self, policy: &Policy) -> Source {
        let (tree, spec) = (self.found.tree, &self.found.tree["spec"]);
        let in_spec = |key: &str| self.field(format!("spec.{key}"), &spec[key]);
        let is_ignored = |direction: &Direction| {
            policy.rules[*direction].is_none() && !spec[&direction.to_string()].items().is_empty()
        };
        let lists = ["spec.ingress[].from[]", "spec.egress[].to[]"].into_iter();
        let patterns = lists.flat_map(|peers| {
            ["ipBlock.cidr", "ipBlock.except[]", "networks[]"].map(|cidr| format!("{peers}.{cidr}"))
        });
        let cidrs = patterns.flat_map(|pattern| tree.find(&pattern));
        Source {
            subject: in_spec(if policy.id.is_cluster_scoped() { "subject" } else { "podSelector" }),
            priority: in_spec("priority"),
            rules: PerDirection::from_fn(|direction| {
                let rules = tree.find(&format!("spec.{direction}[]")).into_iter();
                rules.map(|(path, rule)| self.rule(path, rule, direction)).collect()
            }),
            ignored: Direction::ALL
                .into_iter()
                .filter(is_ignored)
                .map(|direction| (direction, in_spec(&direction.to_string())))
                .collect(),
            cidrs: cidrs
                .map(|(path, cidr)| (cidr.text().unwrap_or_default().into(), self.field(path, cidr)))
                .collect(),
        }
    }

    /// In the model each network is a peer, and a port name without a protocol is a port for each.
    fn rule(&self, path: String, rule: &Tree<'_>, direction: Direction) -> WrittenRule {
        let under = |rest: &str, tree: &Tree<'_>| -> Field { self.field(format!("{path}.{rest}"), tree) };
        let mut peers = Vec::new();
        for (at, peer) in rule.find(if direction == Direction::Ingress { "from[]" } else { "to[]" }) {
            let form = match (peer["namespaceSelector"].is_null(), peer["podSelector"].is_null()) {
                (false, true) => PeerForm::OnlyNamespaceSelector,
                (true, false) => PeerForm::OnlyPodSelector,
                _ => PeerForm::Other,
            };
            match &peer.find("networks[]")[..] {
                [] => peers.push((form, under(&at, peer))),
                networks => peers
                    .extend(networks.iter().map(|(rest, cidr)| (form, under(&format!("{at}.{rest}"), cidr)))),
            }
        }
        let mut ports = Vec::new();
        for (at, port) in [rule.find("ports[]"), rule.find("protocols[]")].concat() {
            let count = if port["destinationNamedPort"].is_null() { 1 } else { Protocol::ALL.len() };
            ports.extend(std::iter::repeat_n(under(&at, port), count));
        }
        WrittenRule { field: self.field(path, rule), peers, ports }
    }
}
