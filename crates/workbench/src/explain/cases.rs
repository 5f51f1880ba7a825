//! Reduces all the pairs of pods at two ends to those that policy can tell apart.

use std::collections::{BTreeMap, HashMap, HashSet};

use policy::ResolvedFlow;

use crate::{
    Scene,
    ends::{Actor, Member, Port},
};

/// One pair and one port, in one address family.
pub(super) struct Attempt<'a> {
    pub from: Actor<'a>,
    pub to: Actor<'a>,
    pub names: [String; 2],
    pub question: ResolvedFlow<'a>,
}

/// A case has a second attempt only where the families are assumed. That is IPv6, which the cluster may lack.
pub(super) fn cases<'a>(
    scene: &Scene<'a>,
    mut sources: Vec<Actor<'a>>,
    targets: Vec<(Actor<'a>, Port)>,
) -> Vec<Vec<Attempt<'a>>> {
    let mut seen = HashSet::new();
    sources.retain(|actor| seen.insert((actor.likeness(), actor.family, actor.node)));
    let (name_source, name_target) = (namer(sources.iter()), namer(targets.iter().map(|(to, _)| to)));
    let (mut cases, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
    for (index, from) in sources.iter().enumerate() {
        for (to, port) in targets.iter().filter(|(to, _)| to.family == from.family) {
            let question = from.question(to, *port);
            let is_own_node = question.destination.pod.is_some_and(|pod| from.node == Some(&pod.node));
            if seen.insert((index, to.likeness(), *port, is_own_node, question.to_itself)) {
                let pods = [from, to]
                    .map(|actor| actor.member.map(|member| (&member.workload.id, &member.instance.pod.id)));
                let either = scene.addressing.families_assumed && from.address().or(to.address()).is_none();
                let attempt =
                    Attempt { from: *from, to: *to, names: [name_source(from), name_target(to)], question };
                cases.entry((pods, *port, (!either).then_some(seen.len()))).or_default().push(attempt);
            }
        }
    }
    cases.into_values().collect()
}

/// A pod goes by its workload's name, unless the workload's pods differ.
fn namer<'s, 'a: 's, I: Iterator<Item = &'s Actor<'a>>>(
    actors: I,
) -> impl Fn(&Actor<'a>) -> String + use<'a, I> {
    let (mut classes, mut varied) = (HashMap::new(), HashSet::new());
    for (member, family) in actors.filter_map(|actor| Some((actor.member?, actor.family))) {
        if *classes.entry((&member.workload.id, family)).or_insert(member.class) != member.class {
            varied.insert(&member.workload.id);
        }
    }
    move |actor| {
        let member = actor
            .member
            .map(|member| Member { alone: member.alone || varied.contains(&member.workload.id), ..member });
        Actor { member, ..*actor }.to_string()
    }
}
