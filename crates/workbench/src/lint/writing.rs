//! Lints of how a policy is written, and of selectors that match nothing.

use ipnet::IpNet;
use policy::{Peer, PodSelector, Policy, inventory::PeerForm, parse_cidr};

use super::{Lint, Linter, Rule, dns};
use crate::{Citation, matrix::Compiled, words};

impl Linter<'_> {
    pub(super) fn spelling(&mut self, policy: &Policy) {
        let source = &self.scene.inventory.sources[&policy.id];
        for (direction, field) in &source.ignored {
            let message = format!(
                "these rules do nothing and {direction} is not isolated, since spec.policyTypes leaves it out"
            );
            self.report(Lint::IGNORED_RULES, Citation::in_policy(policy, field), message);
        }
        for (text, field) in &source.cidrs {
            let Ok(meant) = parse_cidr(text) else { continue };
            let mut groups = text.split(['.', '/']).skip(usize::from(text.contains(':')));
            if text.parse::<IpNet>() != Ok(meant)
                || groups.any(|group| group.len() > 1 && group.starts_with('0'))
            {
                self.report(
                    Lint::OLD_CIDR,
                    Citation::in_policy(policy, field),
                    format!("{text} is read as {meant}"),
                );
            }
        }
    }

    /// A bare `podSelector: {}` beside a namespace is the usual way to say "this namespace and that one".
    pub(super) fn split_peer(&mut self, rule: &Rule<'_>) {
        let peers =
            Vec::from_iter(rule.site.written.peers.iter().map(|(form, _)| *form).zip(&*rule.step.rule.peers));
        for (index, pair) in peers.windows(2).enumerate() {
            use PeerForm::{OnlyNamespaceSelector, OnlyPodSelector};
            if let [(OnlyNamespaceSelector, wide), (OnlyPodSelector, Peer::Pods(local))]
            | [(OnlyPodSelector, Peer::Pods(local)), (OnlyNamespaceSelector, wide)] = pair
                && !local.pods.requirements().is_empty()
            {
                let message =
                    format!("these are two peers: {}, and {}", words::peer(wide), words::pods(local));
                self.report(Lint::SPLIT_PEER, rule.site.peer(Some(index + 1)), message);
            }
        }
    }

    pub(super) fn unmatched_subject(&mut self, Compiled { policy, .. }: &Compiled<'_>) {
        if self.matches_nothing(&policy.subject) {
            let message = format!(
                "it selects nothing: there are no {}",
                words::pods(&policy.subject).trim_start_matches("all ")
            );
            self.report(Lint::UNMATCHED_SELECTOR, self.scene.cite_subject(policy), message);
        }
    }

    pub(super) fn unmatched_peers(&mut self, rule: &Rule<'_>) {
        let nodes = &self.scene.cluster.nodes;
        for (index, peer) in rule.step.rule.peers.iter().enumerate() {
            let is_unmatched = match peer {
                Peer::Pods(selector) => self.matches_nothing(selector),
                Peer::Nodes(selector) => {
                    !nodes.is_empty() && !nodes.values().any(|node| selector.matches(&node.labels))
                }
                Peer::Block(_) | Peer::Nobody => false,
            };
            if is_unmatched {
                let message = format!("there are no {}", words::peer(peer).trim_start_matches("all "));
                self.report(Lint::UNMATCHED_SELECTOR, rule.site.peer(Some(index)), message);
            }
        }
    }

    /// Files seldom hold the cluster's own pods, and files of policies alone say nothing of any.
    fn matches_nothing(&self, selector: &PodSelector) -> bool {
        let (inventory, namespace) = (self.scene.inventory, words::named_namespace(&selector.namespaces));
        let is_dns = selector.pods.matches(&dns::dns_labels()) && !selector.pods.requirements().is_empty();
        let is_system = namespace.map_or(is_dns, |name| name == dns::SYSTEM);
        // A selector of whole namespaces has done its part if one of them exists.
        let is_future = || {
            selector.pods.requirements().is_empty()
                && inventory.cluster.namespaces.values().any(|each| selector.namespaces.matches(&each.labels))
        };
        let is_unseen = inventory.workloads.is_empty()
            || is_system && inventory.workloads_in(dns::SYSTEM).is_empty()
            || inventory.gap("Pod", namespace.map(|name| &**name)).is_some();
        self.matrix.sets.selected(selector).is_empty() && !is_unseen && !is_future()
    }
}
