//! Policies that allow the flows that were seen.

mod flows;
mod lock_down;
mod record;
mod suggestion;

use std::{collections::HashSet, sync::Arc};

use policy::{Cluster, Decision, Direction, DomainPattern};

use self::flows::{Needed, is_tunnel, needed};
pub use self::{
    lock_down::lock_down,
    record::{FlowRecord, ObservedEndpoint, ObservedFlow},
    suggestion::Suggestion,
};
use crate::{
    dns::{Servers, Terms, with_system},
    draft::Drafter,
    endpoints::Resolver,
    pod_classes::PodClasses,
};

const FROM_TUNNEL: &str = "its source is a node's tunnel address, so its draft is commented out";

/// An end that only audited policies deny gets an audited policy, since an enforced one would isolate it for real.
pub fn suggest<'a>(classes: &'a PodClasses<'a>, observations: &[ObservedFlow]) -> Suggestion {
    let names = Vec::from_iter(observations.iter().map(|observed| {
        observed.destination.name.as_ref()?.parse::<DomainPattern>().ok().map(|pattern| pattern.any_name())
    }));
    let (flows, mut skipped) = needed(&mut Resolver::new(classes, ""), observations, &names);
    let (tunnelled, flows): (Vec<_>, Vec<_>) =
        flows.into_iter().partition(|each| is_tunnel(classes.inventory, &each.from));
    let servers = Servers::new(classes);
    let (mut drafter, cluster) = draft(classes, &servers, &with_system(classes.cluster), &flows);
    flows
        .iter()
        .filter_map(caution)
        .chain(lock_down::left_audited(classes.inventory, None))
        .for_each(|note| drafter.note(note));
    let (mut of_tunnels, _) = draft(classes, &servers, &cluster, &tunnelled);

    for (flows, cause) in [(&flows, "no policy that could be added allows it"), (&tunnelled, FROM_TUNNEL)] {
        let denied = flows.iter().filter(|each| {
            [false, true].iter().any(|audited| !cluster.evaluate_resolved(&each.flow, *audited).allowed())
        });
        skipped.extend(denied.map(|each| (each.index, cause.into())));
    }
    skipped.sort();
    skipped.dedup();
    Suggestion {
        policies: drafter.policies(),
        from_tunnels: of_tunnels.policies(),
        cluster_policy_version: classes.inventory.cluster_policy_version().into(),
        notes: drafter.notes(),
        skipped,
    }
}

fn caution(Needed { from, to, .. }: &Needed<'_>) -> Option<String> {
    match (from.node.filter(|_| from.member.is_none()), to.home(), to.flow_end.names) {
        (Some(_), ..) => Some(format!(
            "a rule for {from} also admits what that node masquerades, such as its pods and the clients of its node ports"
        )),
        (_, None, []) => Some(format!("{to} is drafted by its address, since no lookup of it was seen")),
        _ => None,
    }
}

/// With `base` and the drafts together.
fn draft<'a>(
    classes: &'a PodClasses<'a>,
    servers: &'a Servers<'a>,
    base: &Cluster,
    flows: &[Needed<'a>],
) -> (Drafter<'a>, Cluster) {
    let mut drafter = Drafter::new(classes.inventory);
    for Needed { from, to, flow, direction, is_audited, .. } in flows {
        let Some(direction) = *direction else { continue };
        let decide = |audited| base.evaluate_resolved(flow, audited);
        if [false, true].map(decide).iter().all(|verdict| verdict[direction] == Decision::Open) {
            drafter.allow(direction, [from, to], flow, &Decision::Open, *is_audited);
        }
    }
    // A new policy may isolate the far end of another flow. Each round but the last adds a port, so they end.
    let mut audited = false;
    loop {
        let mut cluster = base.clone();
        let drafts = drafter.policies().into_iter();
        cluster.policies.extend(drafts.map(|policy| (policy.id.clone(), Arc::new(policy))));
        let mut has_grown = false;
        for Needed { from, to, flow, .. } in flows {
            let verdict = cluster.evaluate_resolved(flow, audited);
            for direction in Direction::ALL.into_iter().filter(|each| !verdict[*each].passes()) {
                has_grown |= drafter.allow(direction, [from, to], flow, &verdict[direction], audited);
            }
        }
        // A domain rule opens nothing for a pod that cannot ask.
        let mut asked = HashSet::new();
        for Needed { from, flow, .. } in flows.iter().filter(|each| !each.flow.destination.names.is_empty()) {
            let terms = Terms::of(&cluster, &classes.inventory.agent, flow, audited);
            if let Some(client) = from.member.filter(|_| terms.needs_trust && asked.insert(from.key()))
                && servers.look_up(client, terms).is_some_and(|lookup| !lookup.verdict.allowed())
            {
                has_grown |= servers.allow(&mut drafter, client, terms);
            }
        }
        if !has_grown && std::mem::replace(&mut audited, true) {
            return (drafter, cluster);
        }
    }
}
