//! Reduces all the pairs of pods at two ends to those that policy can tell apart.

use std::collections::{BTreeMap, HashMap, HashSet};

use policy::{ResolvedFlow, Verdict};

use super::address::{Assumed, place};
use crate::{
    endpoints::{Endpoint, Member},
    pod_classes::PodClasses,
    ports::FlowPort,
};

/// One pair and one port, in one address family.
pub struct Probe<'a> {
    pub from: Endpoint<'a>,
    pub to: Endpoint<'a>,
    pub names: [String; 2],
    pub flow: ResolvedFlow<'a>,
    pub verdict: Verdict,
    /// Of the address that `flow` has for a domain name.
    pub assumed: Assumed,
}

/// A case has a second probe only where the families are assumed. That is IPv6, which the cluster may lack.
pub(super) fn cases<'a>(
    classes: &PodClasses<'a>,
    mut sources: Vec<Endpoint<'a>>,
    targets: Vec<(Endpoint<'a>, FlowPort)>,
) -> Vec<Vec<Probe<'a>>> {
    let mut seen = HashSet::new();
    sources.retain(|endpoint| seen.insert((endpoint.key(), endpoint.family, endpoint.node)));
    let (name_source, name_target) = (namer(sources.iter()), namer(targets.iter().map(|(to, _)| to)));
    let (mut cases, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
    for (index, from) in sources.iter().enumerate() {
        for (to, port) in targets.iter().filter(|(to, _)| to.family == from.family) {
            let mut flow = from.flow(to, *port);
            let is_own_node = flow.destination.pod.is_some_and(|pod| from.node == Some(&pod.node));
            if seen.insert((index, to.key(), *port, is_own_node, flow.to_itself)) {
                let pods = [from, to].map(|endpoint| {
                    endpoint.member.map(|member| (&member.workload.id, &member.instance.pod.id))
                });
                let either = classes.addressing.families_assumed && from.address().or(to.address()).is_none();
                let names = [name_source(from), name_target(to)];
                let assumed = place(classes, &mut flow, to.family);
                let verdict = classes.cluster.evaluate_resolved(&flow, false);
                let probe = Probe { from: *from, to: *to, names, flow, verdict, assumed };
                cases.entry((pods, *port, (!either).then_some(seen.len()))).or_default().push(probe);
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
