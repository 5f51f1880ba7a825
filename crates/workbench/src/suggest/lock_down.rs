//! The default deny with which a namespace begins.

use std::collections::HashSet;

use policy::{
    Action, ENFORCE_LABEL, Id, Kind, Name, Peer, PerDirection, PodSelector, Policy, Port, Protocol, Rule,
    Selector, Tier,
};

use super::Suggestion;
use crate::{dns, inventory::Inventory};

const NAME: &str = "lock-down";
/// No resolver answers for it.
const NO_NAME: &str = "lock-down.invalid";

/// Its policies are audited until the namespace has the label.
pub fn lock_down(inventory: &Inventory, namespace: &str) -> Result<Suggestion, String> {
    let labels = inventory.cluster.namespaces.get(namespace).map(|found| &found.labels);
    if labels.and_then(|labels| labels.get(ENFORCE_LABEL)).is_some_and(|value| value != "false") {
        return Err(format!(
            "{namespace} has the label {ENFORCE_LABEL}, so these policies would be enforced at once: take it off to audit again"
        ));
    }
    let policy = |id, tier, peer: Peer, ports: &[Port], ingress| Policy {
        id,
        tier,
        subject: PodSelector { namespaces: Selector::namespace(namespace.into()), pods: Selector::default() },
        rules: PerDirection {
            egress: Some(vec![Rule {
                name: None,
                action: Action::Accept,
                peers: [peer].into(),
                ports: ports.into(),
            }]),
            ingress,
        },
        fault: None,
        audited: true,
        audited_with: Some(Name::from(namespace)),
    };
    let ports = [Protocol::Udp, Protocol::Tcp].map(|protocol| Port::Numbers(protocol, dns::PORT..=dns::PORT));
    let servers = Peer::Pods(PodSelector::cluster_dns());
    let mut policies =
        vec![policy(Id::new(namespace, NAME), Tier::Namespace, servers, &ports, Some(Vec::new()))];
    let mut notes = vec![format!(
        "podfence only audits these until {namespace} has the label {ENFORCE_LABEL}=true. Any other policy controller enforces them at once."
    )];
    if inventory.served.is_empty() || inventory.served.contains_key(Kind::ClusterNetworkPolicy.into_str()) {
        let no_name = Peer::Domain(NO_NAME.parse().map_err(|error| format!("{error}"))?);
        policies.push(policy(
            Id::new("", format!("{NAME}-{namespace}")),
            Tier::Admin(1000),
            no_name,
            &[],
            None,
        ));
        notes.push("the ClusterNetworkPolicy allows nothing. With it, flows have the domain names that the pods look up.".into());
    } else {
        notes.push("the cluster has no ClusterNetworkPolicy, so outside hosts will be drafted by address and not by name".into());
    }
    notes.extend(left_audited(inventory, Some(namespace)));
    let cluster_policy_version = inventory.cluster_policy_version().into();
    Ok(Suggestion { policies, cluster_policy_version, notes, ..Suggestion::default() })
}

/// A note for each policy that audit counts and the label will not, in a namespace that is or `is_about` to be locked down.
pub(super) fn left_audited(inventory: &Inventory, is_about: Option<&str>) -> Vec<String> {
    let audited = inventory.cluster.policies.values().filter(|policy| policy.audited);
    let namespaces = HashSet::<&str>::from_iter(
        audited.clone().filter_map(|policy| policy.audited_with.as_deref()).chain(is_about),
    );
    let left =
        audited.filter(|policy| policy.audited_with.is_none() && namespaces.contains(&*policy.id.namespace));
    left.map(|policy| {
        format!("what {} allows gets no draft, and the label does not enforce it: set its podfence/audit to namespace", policy.id)
    })
    .collect()
}
