//! Policies that allow the flows that were seen.

use std::{collections::HashSet, net::IpAddr, sync::Arc};

use policy::{Decision, Direction, Policy, Protocol};

use crate::{
    Family, NoAnswer, Scene,
    ends::{Actor, Finder, Named},
    proposal::Proposal,
};

pub struct Seen {
    pub source: Sighted,
    pub destination: Sighted,
    pub port: (Protocol, u16),
    /// The end that recorded it.
    pub direction: Direction,
}

pub struct Sighted {
    pub address: IpAddr,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    /// Such as `Deployment/web`.
    pub workload: Option<String>,
}

pub struct Suggestion {
    pub policies: Vec<Policy>,
    pub notes: Vec<String>,
    /// The index of each flow that they do not allow, and why.
    pub skipped: Vec<(usize, String)>,
}

/// An end that only audited policies deny gets an audited policy, since an enforced one would isolate it for real.
pub fn suggest<'a>(scene: &'a Scene<'a>, seen: &[Seen]) -> Suggestion {
    let (mut finder, mut skipped) = (Finder::new(scene), Vec::new());
    let (mut flows, mut known) = (Vec::new(), HashSet::new());
    for (index, flow) in seen.iter().enumerate() {
        let (sources, destinations) = match find(&mut finder, &flow.source)
            .and_then(|from| Ok((from, find(&mut finder, &flow.destination)?)))
        {
            Ok(ends) => ends,
            Err(cause) => {
                skipped.push((index, cause.to_string()));
                continue;
            }
        };
        for (from, to) in sources.iter().flat_map(|from| destinations.iter().map(move |to| (*from, *to))) {
            let likeness = [from.likeness(), to.likeness()];
            let question = from.question(&to, Some(flow.port));
            if known.insert((likeness, flow.port, flow.direction, question.to_itself)) {
                flows.push((index, from, to, question, flow.direction));
            }
        }
    }

    let mut proposal = Proposal::new(scene);
    for (_, from, to, question, direction) in &flows {
        if [false, true]
            .iter()
            .all(|audited| scene.cluster.evaluate_resolved(question, *audited)[*direction] == Decision::Open)
        {
            proposal.add(*direction, [from, to], question.port, &Decision::Open, false);
        }
    }
    // A new policy may isolate the far end of another flow. Each round but the last adds a port, so they end.
    let mut audited = false;
    let cluster = loop {
        let mut cluster = scene.cluster.clone();
        cluster
            .policies
            .extend(proposal.policies().into_iter().map(|policy| (policy.id.clone(), Arc::new(policy))));
        let mut has_grown = false;
        for (_, from, to, question, _) in &flows {
            let verdict = cluster.evaluate_resolved(question, audited);
            for direction in Direction::ALL {
                has_grown |=
                    proposal.allow(direction, [from, to], question.port, &verdict[direction], audited);
            }
        }
        if !has_grown && std::mem::replace(&mut audited, true) {
            break cluster;
        }
    };
    let denied = flows.iter().filter(|(.., question, _)| {
        [false, true].iter().any(|audited| !cluster.evaluate_resolved(question, *audited).allowed())
    });
    skipped.extend(denied.map(|(index, ..)| (*index, "no policy that could be added allows it".into())));
    skipped.sort();
    skipped.dedup();
    Suggestion { policies: proposal.policies(), notes: proposal.notes(), skipped }
}

/// A pod that has gone is known by its workload. Its address may be another's by now.
fn find<'a>(finder: &mut Finder<'a>, end: &Sighted) -> Result<Vec<Actor<'a>>, NoAnswer> {
    let family = Family::of(end.address);
    let mut actors = match &end.namespace {
        None => Vec::from_iter(finder.at(end.address)),
        Some(namespace) => {
            let pod = finder.named(namespace, Some("Pod"), end.pod.as_deref().unwrap_or_default());
            let owner = end.workload.as_deref().and_then(|workload| workload.split_once('/'));
            let named = pod.or_else(|error| {
                let (kind, name) = owner.ok_or(error)?;
                // A CronJob names each Job for itself and the time.
                let schedule =
                    name.rsplit_once('-').filter(|(_, time)| kind == "Job" && time.parse::<u64>().is_ok());
                finder
                    .named(namespace, Some(kind), name)
                    .or_else(|error| finder.named(namespace, Some("CronJob"), schedule.ok_or(error)?.0))
            });
            if let Named::Actors(actors) = named? { actors } else { Vec::new() }
        }
    };
    let mut known = HashSet::new();
    actors.retain(|actor| actor.family == family && known.insert(actor.likeness()));
    if actors.is_empty() { Err(NoAnswer(format!("an end has no {family} address here"))) } else { Ok(actors) }
}
