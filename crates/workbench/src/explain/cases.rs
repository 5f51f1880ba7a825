//! Reduces all the pairs of pods at two ends to those that policy can tell apart.

use std::collections::{BTreeMap, HashMap, HashSet};

use policy::{Direction, PerDirection, ResolvedFlow, Verdict};

use super::address::{Assumed, place};
use crate::{
    endpoints::{Destination, Endpoint, Member, Route},
    pod_classes::PodClasses,
    verdicts::{Outcome, decide},
};

/// One pair and one port, in one address family.
pub struct Probe<'a> {
    pub from: Endpoint<'a>,
    pub to: Endpoint<'a>,
    pub names: [String; 2],
    /// From the source to the pod or host that it reaches in the end.
    pub flow: ResolvedFlow<'a>,
    pub(super) route: Route<'a>,
    /// The same as each end's node sees it.
    pub seen: PerDirection<ResolvedFlow<'a>>,
    pub verdict: Verdict,
    pub(super) outcomes: PerDirection<Outcome>,
    /// Of the address that `flow` has for a domain name.
    pub assumed: Assumed,
}

impl<'a> Probe<'a> {
    /// The source and the destination that one end's node sees.
    pub(super) fn ends(&self, direction: Direction) -> [&Endpoint<'a>; 2] {
        let Route { first_destination, last_source } = &self.route;
        let to = first_destination.as_ref().map_or(&self.to, |(to, _)| to);
        direction.pick([&self.from, to], [last_source.as_ref().unwrap_or(&self.from), &self.to])
    }
}

/// A case has a second probe only where the families are assumed. That is IPv6, which the cluster may lack.
pub(super) fn cases<'a>(
    classes: &PodClasses<'a>,
    mut sources: Vec<Endpoint<'a>>,
    destination: &Destination<'a>,
) -> Vec<Vec<Probe<'a>>> {
    let mut seen = HashSet::new();
    let Destination { targets, entries } = destination;
    let is_translated = entries.iter().any(|entry| entry.depends_on_the_node());
    let has_host = targets.iter().any(|(to, _)| to.flow_end.pod.is_none());
    let home = |endpoint: &Endpoint<'a>| endpoint.home().filter(|_| is_translated || has_host);
    sources.retain(|endpoint| seen.insert((endpoint.key(), endpoint.family, endpoint.node, home(endpoint))));
    let (name_source, name_target) = (namer(sources.iter()), namer(targets.iter().map(|(to, _)| to)));
    let (mut cases, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
    for (index, from) in sources.iter().enumerate() {
        for (to, port, (way, route)) in destination.ways(classes.inventory, from) {
            let mut flow = from.flow(to, port);
            // What a pod sends to its own address never leaves it, and so is as exempt as its node's packets.
            if flow.to_itself && entries.is_empty() {
                flow.sent_by = flow.source.pod.map(|pod| &pod.node).or(flow.sent_by);
            }
            let is_own_node = flow.destination.pod.is_some_and(|pod| from.node == Some(&pod.node));
            let changes =
                (route.first_destination.is_some(), route.last_source.map(|source| source.flow_end.at));
            if seen.insert((
                index,
                to.key(),
                port,
                is_own_node,
                flow.to_itself,
                changes,
                to.home().filter(|_| has_host),
            )) {
                let pods = [from, to].map(|endpoint| {
                    endpoint.member.map(|member| (&member.workload.id, &member.instance.pod.id))
                });
                let either = classes.addressing.families_assumed && from.address().or(to.address()).is_none();
                let names = [name_source(from), name_target(to)];
                let assumed = place(classes, &mut flow, to.family);
                let flows = PerDirection {
                    egress: route.first_destination.map_or(flow, |(node, port)| from.flow(&node, port)),
                    ingress: route.last_source.map_or(flow, |node| node.flow(to, port)),
                };
                let outcomes = PerDirection::from_fn(|direction| {
                    decide(classes.cluster, &classes.inventory.agent, &flows[direction], direction, false)
                });
                let verdict = PerDirection::from_fn(|direction| outcomes[direction].decision.clone());
                let (from, to) = (*from, *to);
                let probe = Probe { from, to, names, flow, route, seen: flows, verdict, outcomes, assumed };
                cases.entry((pods, port, way, (!either).then_some(seen.len()))).or_default().push(probe);
            }
        }
    }
    cases.into_values().collect()
}

/// A pod goes by its workload's name, unless the workload's pods differ.
fn namer<'s, 'a: 's, I: Iterator<Item = &'s Endpoint<'a>>>(
    endpoints: I,
) -> impl Fn(&Endpoint<'a>) -> String + use<'a, I> {
    let (mut classes, mut varied) = (HashMap::new(), HashSet::new());
    for (member, family) in endpoints.filter_map(|endpoint| Some((endpoint.member?, endpoint.family))) {
        if *classes.entry((&member.workload.id, family)).or_insert(member.class) != member.class {
            varied.insert(&member.workload.id);
        }
    }
    move |endpoint| {
        let member = endpoint
            .member
            .map(|member| Member { alone: member.alone || varied.contains(&member.workload.id), ..member });
        Endpoint { member, ..*endpoint }.to_string()
    }
}
