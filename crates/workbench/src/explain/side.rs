//! What one end says of a connection, and what could change that.

use policy::{Action, Decision, Direction, Peer, PerDirection, ResolvedFlow, Tier, Verdict};
use serde::Serialize;

use super::{Miss, cases::Attempt, miss};
use crate::{Citation, Scene, words};

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Side {
    pub allowed: bool,
    pub cause: Cause,
    /// The rule that decides, or else the subject of each policy that isolates the pod.
    pub policies: Vec<Citation>,
    /// The Pass rule that left it to a later tier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed_by: Option<Citation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest_miss: Option<Miss>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    NotAPod,
    /// No policy decides.
    Open,
    OwnNode,
    Itself,
    Rule,
    Isolated,
}

pub(super) fn side(
    scene: &Scene<'_>,
    question: &ResolvedFlow<'_>,
    direction: Direction,
    end: &Decision,
) -> Side {
    let (cluster, other) = (scene.cluster, question.subject(direction.opposite()));
    let pod = question.subject(direction).pod;
    let judges = pod.map(|pod| cluster.policies_of(pod, direction, false)).unwrap_or_default();
    let isolating = || judges.iter().copied().filter(|policy| policy.tier == Tier::Namespace);
    let (cause, policies) = match end {
        Decision::Open if pod.is_none() => (Cause::NotAPod, Vec::new()),
        Decision::Open => (Cause::Open, Vec::new()),
        Decision::Exempt => (if question.to_itself { Cause::Itself } else { Cause::OwnNode }, Vec::new()),
        Decision::Allowed(origin) | Decision::Denied(origin) => (
            Cause::Rule,
            vec![scene.cite_match(&cluster.policies[&origin.policy], direction, origin.rule, other)],
        ),
        Decision::Isolated(_) => {
            (Cause::Isolated, isolating().map(|policy| scene.cite_subject(policy)).collect())
        }
    };
    let mut rules = judges
        .iter()
        .flat_map(|policy| policy.rules(direction).map(move |(origin, rule)| (*policy, origin.rule, rule)));
    let first = rules.find(|(.., rule)| cluster.applies(rule, direction, question));
    let passed = first.filter(|(policy, _, rule)| {
        rule.action == Action::Pass
            && cause != Cause::OwnNode
            && (policy.tier < Tier::Namespace || isolating().next().is_none())
    });
    Side {
        allowed: end.passes(),
        cause,
        policies,
        passed_by: passed.map(|(policy, index, _)| scene.cite_match(policy, direction, index, other)),
        nearest_miss: match end {
            Decision::Isolated(_) => miss::nearest(scene, question, direction, isolating(), None),
            Decision::Denied(origin) => {
                let earlier = judges
                    .iter()
                    .copied()
                    .filter(|policy| policy.rank() <= cluster.policies[&origin.policy].rank());
                miss::nearest(scene, question, direction, earlier, Some(origin))
            }
            _ => None,
        },
    }
}

pub(super) fn if_audited(
    scene: &Scene<'_>,
    question: &ResolvedFlow<'_>,
    direction: Direction,
    end: &Decision,
) -> Option<String> {
    let pod = question.subject(direction).pod?;
    let audited = scene.cluster.policies_of(pod, direction, true).into_iter().filter(|policy| policy.audited);
    let audited = words::some(audited.map(|policy| &policy.id));
    let outcome = if end.passes() { "denied" } else { "allowed" };
    (!audited.is_empty()
        && scene.cluster.evaluate_resolved(question, true)[direction].passes() != end.passes())
    .then(|| format!("{direction} would be {outcome} if the audited {audited} were enforced"))
}

/// What was assumed of pods that have no address or no node yet, if the contrary could turn the verdict.
pub(super) fn assumptions(scene: &Scene<'_>, attempt: &Attempt<'_>, verdict: &Verdict) -> Vec<String> {
    let Attempt { from, question, .. } = attempt;
    let mut doubts =
        PerDirection::from_fn(|direction| uncertain_blocks(scene, question, direction, &verdict[direction]));
    let is_host = from.party.pod.is_none() && (from.node.is_some() || from.member.is_some());
    if is_host
        && !verdict.ingress.passes()
        && question.destination.pod.is_some_and(|pod| pod.node.is_empty() || from.node.is_none())
    {
        doubts.ingress.push(
            "the two ends are taken to be on different nodes: a node may always reach its own pods".into(),
        );
    }
    let deciding =
        Direction::ALL.into_iter().filter(|direction| verdict.allowed() || !verdict[*direction].passes());
    if !verdict.allowed() && deciding.clone().any(|direction| doubts[direction].is_empty()) {
        return Vec::new();
    }
    deciding.flat_map(|direction| doubts[direction].clone()).collect()
}

/// The blocks that would turn the verdict if the other end got an address in them.
fn uncertain_blocks(
    scene: &Scene<'_>,
    question: &ResolvedFlow<'_>,
    direction: Direction,
    end: &Decision,
) -> Vec<String> {
    let other = question.subject(direction.opposite());
    let Some(pod) = question.subject(direction).pod.filter(|_| *end != Decision::Exempt) else {
        return Vec::new();
    };
    let mut notes = Vec::new();
    for policy in scene.cluster.policies_of(pod, direction, false) {
        let is_contrary = |action| action == Action::Pass || (action == Action::Accept) != end.passes();
        for (origin, rule) in policy.rules(direction).filter(|(_, rule)| is_contrary(rule.action)) {
            let uncertain = rule
                .peers
                .iter()
                .position(|peer| matches!(peer, Peer::Block(block) if other.at.straddles(block)));
            if uncertain.is_some() && question.has_port_of(rule) {
                let block = scene.site(policy, direction, origin.rule).peer(uncertain);
                notes.push(format!("the other end has no address yet, and is taken to be outside the block of {block}; --pod-cidrs can settle that"));
            }
        }
    }
    notes
}
