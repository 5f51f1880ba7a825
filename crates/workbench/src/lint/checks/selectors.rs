//! Finds selectors that match nothing.

use policy::{Peer, PodSelector};

use crate::{
    cluster_names::SYSTEM,
    describe, dns,
    lint::{catalogue::Lint, linter::Linter},
};

pub fn unmatched_selector(linter: &mut Linter<'_>) {
    let cluster = &linter.inventory.cluster;
    for policy in cluster.policies.values() {
        if matches_nothing(linter, &policy.subject) {
            let pods = describe::pods(&policy.subject);
            let message = format!("it selects nothing: there are no {}", pods.trim_start_matches("all "));
            linter.report(Lint::UNMATCHED_SELECTOR, linter.inventory.cite_subject(policy), message);
        }
    }
    for rule in linter.rules() {
        for (index, peer) in rule.entry.rule.peers.iter().enumerate() {
            let is_unmatched = match peer {
                Peer::Pods(selector) => matches_nothing(linter, selector),
                Peer::Nodes(selector) => {
                    !cluster.nodes.is_empty()
                        && !cluster.nodes.values().any(|node| selector.matches(&node.labels))
                }
                Peer::Block(_) | Peer::Domain(_) | Peer::Nobody => false,
            };
            if is_unmatched {
                let message = format!("there are no {}", describe::peer(peer).trim_start_matches("all "));
                linter.report(Lint::UNMATCHED_SELECTOR, rule.source.peer(Some(index)), message);
            }
        }
    }
}

/// Files seldom hold the cluster's own pods, and files of policies alone say nothing of any.
fn matches_nothing(linter: &Linter<'_>, selector: &PodSelector) -> bool {
    let (inventory, namespace) = (linter.inventory, describe::named_namespace(&selector.namespaces));
    let is_dns = selector.pods.matches(&dns::dns_labels()) && !selector.pods.requirements().is_empty();
    let is_system = namespace.map_or(is_dns, |name| name == SYSTEM);
    // A selector of whole namespaces has done its part if one of them exists.
    let is_future = || {
        selector.pods.requirements().is_empty()
            && inventory.cluster.namespaces.values().any(|each| selector.namespaces.matches(&each.labels))
    };
    let is_unseen = inventory.workloads.is_empty()
        || is_system && inventory.workloads_in(SYSTEM).is_empty()
        || inventory.gap("Pod", namespace.map(|name| &**name)).is_some();
    linter.matrix.sets.selected(selector).is_empty() && !is_unseen && !is_future()
}
