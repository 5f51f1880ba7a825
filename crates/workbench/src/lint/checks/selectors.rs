//! Finds selectors that match nothing, or only pods on the host's network.

use std::{cell::LazyCell, collections::HashMap};

use policy::{Operator, Peer, PodSelector, Policy, Selector};

use crate::{
    citation::{Citation, object_of},
    cluster_names::SYSTEM,
    describe,
    dns::selects_dns,
    inventory::PeerForm,
    lint::{catalogue::Lint, linter::Linter, near_miss::NearMisses},
};

/// Where a selector of pods stands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Subject,
    /// With no `namespaceSelector`.
    LocalPeer,
    Peer,
}

pub fn unmatched_selector(linter: &mut Linter<'_>) {
    let (inventory, pods) = (linter.inventory, linter.pods);
    let cluster = &inventory.cluster;
    let mut selectors = Vec::<(&Policy, &PodSelector, Place, Citation, bool)>::new();
    for policy in cluster.policies.values() {
        selectors.push((policy, &policy.subject, Place::Subject, inventory.cite_subject(policy), false));
    }
    for rule in linter.rules() {
        let peers = &rule.entry.rule.peers;
        let has_addresses = peers.iter().any(|peer| matches!(peer, Peer::Block(_) | Peer::Nodes(_)));
        for (index, (peer, (form, _))) in peers.iter().zip(&rule.source.written.peers).enumerate() {
            let at = rule.source.peer(Some(index));
            match peer {
                Peer::Pods(selector) if linter.matrix.sets.selected(selector).is_empty() => {
                    let place =
                        if *form == PeerForm::OnlyPodSelector { Place::LocalPeer } else { Place::Peer };
                    selectors.push((rule.entry.policy, selector, place, at, has_addresses));
                }
                Peer::Nodes(selector)
                    if !cluster.nodes.is_empty()
                        && !cluster.nodes.values().any(|node| selector.matches(&node.labels)) =>
                {
                    let message = format!("there are no {}", describe::peer(peer).trim_start_matches("all "));
                    linter.report(Lint::UNMATCHED_SELECTOR, at, message);
                }
                _ => {}
            }
        }
    }
    // Otherwise kustomize is still to move or relabel workloads, or the folder has several projects.
    let is_rendered = inventory.workloads.iter().all(|workload| {
        let written = inventory.details.objects.get(&workload.id);
        written.is_none_or(|written| written.names_namespace && !written.is_repeated)
    });
    let (near_misses, mut judged) = (LazyCell::new(|| NearMisses::new(inventory, pods)), HashMap::new());
    for (policy, selector, place, at, has_addresses) in selectors {
        if !linter.matrix.sets.selected(selector).is_empty() {
            continue;
        }
        let is_placed = is_rendered
            && inventory.details.names_namespace(&object_of(policy))
            && linter.alternative_policy(&[&policy.id.namespace]).is_none();
        let found = judged.entry((selector, place, is_placed)).or_insert_with(|| {
            host_network(linter, selector, place).or_else(|| {
                matches_nothing(linter, selector)
                    .then(|| unmatched(linter, &near_misses, selector, place, is_placed))
            })
        });
        if let Some((lint, message)) = found {
            // A block beside it probably stands for the nodes.
            linter.report(
                lint.note_if(has_addresses && lint.id == Lint::HOST_NETWORK.id),
                at,
                message.clone(),
            );
        }
    }
}

/// For a selector that matches no pod with an address of its own.
fn host_network(linter: &Linter<'_>, selector: &PodSelector, place: Place) -> Option<(Lint, String)> {
    let found = linter.pods.matching(selector).find(|member| member.instance.host_network)?;
    let (workload, is_whole) = (&found.workload.id, selector.pods.requirements().is_empty());
    let has_others = selector.namespaces.requirements().is_empty()
        || workload.namespace == SYSTEM
        || linter.inventory.details.installer_in(&workload.namespace).is_some()
        || linter.inventory.gap("Pod", None).is_some();
    if is_whole && has_others {
        return None;
    }
    let message = match place {
        Place::Subject => {
            format!("it has no effect: it selects only pods on the host's network, such as {workload}")
        }
        _ => format!("it matches no packet: {workload} is on the host's network, and has a node's address"),
    };
    // A default for a whole namespace is there for the pods to come.
    Some((Lint::HOST_NETWORK.note_if(is_whole && place == Place::Subject), message))
}

/// Files are a part of a cluster, so what they lack is a fault only if something there is nearly it.
fn unmatched(
    linter: &Linter<'_>,
    near_misses: &NearMisses<'_>,
    selector: &PodSelector,
    place: Place,
    is_placed: bool,
) -> (Lint, String) {
    let (inventory, pods) = (linter.inventory, describe::pods(selector));
    let start = if place == Place::Subject { "it selects nothing: " } else { "" };
    let pods = pods.trim_start_matches("all ");
    let namespace = selector.namespaces.named_namespace();
    let installer = namespace.and_then(|name| inventory.details.installer_in(name));
    let is_shown =
        installer.is_none() && namespace.is_some_and(|name| !inventory.workloads_in(name).is_empty());
    // A peer with no `namespaceSelector` is in the policy's own namespace, which is often forgotten.
    let elsewhere = || {
        let anywhere = PodSelector { namespaces: Selector::default(), pods: selector.pods.clone() };
        let is_wanted = place == Place::LocalPeer && is_shown && is_placed && !anywhere.is_negative();
        let found = is_wanted.then(|| linter.pods.matching(&anywhere).next())??;
        Some(format!("{} is in another namespace", found.workload.id))
    };
    // The workloads beside the policy are told apart by this label, and none has this value.
    let is_stale = || {
        let keys = selector.pods.requirements().iter().cloned().map(|mut requirement| {
            requirement.operator = Operator::Exists;
            requirement
        });
        let by_keys = PodSelector { pods: keys.collect(), ..selector.clone() };
        place == Place::Subject && is_shown && is_placed && linter.pods.matching(&by_keys).next().is_some()
    };
    let lint = Lint::UNMATCHED_SELECTOR;
    match near_misses.of(selector).or_else(elsewhere) {
        Some(near) => (lint, format!("{start}there are no {pods}, but {near}")),
        None if !inventory.served.is_empty() || is_stale() => (lint, format!("{start}there are no {pods}")),
        None => {
            let cause = installer.map(|kind| format!(", and its {kind} is not rendered")).unwrap_or_default();
            let remedy = "If a chart, an operator or another repository installs them, add them with -f to have them checked.";
            (Lint { remedy, ..lint.note_if(true) }, format!("the input has no {pods}{cause}"))
        }
    }
}

/// Files seldom hold the cluster's own pods, and files of policies alone say nothing of any.
fn matches_nothing(linter: &Linter<'_>, selector: &PodSelector) -> bool {
    let (inventory, namespace) = (linter.inventory, selector.namespaces.named_namespace());
    let is_system = namespace.map_or(selects_dns(selector), |name| name == SYSTEM);
    // A selector of whole namespaces has done its part if one of them exists.
    let is_future = || {
        let (all, matches) = (&inventory.cluster.namespaces, |labels| selector.namespaces.matches(labels));
        selector.pods.requirements().is_empty()
            && match namespace {
                Some(name) => all.get(name).is_some_and(|each| matches(&each.labels)),
                None => all.values().any(|each| matches(&each.labels)),
            }
    };
    let is_unseen = inventory.workloads.is_empty()
        || is_system
            && (inventory.workloads_in(SYSTEM).is_empty()
                || selects_dns(selector) && inventory.served.is_empty())
        || inventory.gap("Pod", namespace.map(|name| &**name)).is_some();
    !is_unseen && !is_future()
}
