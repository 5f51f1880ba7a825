//! What is assumed of the address behind a domain name.

use std::net::IpAddr;

use itertools::Itertools;
use policy::{Decision, Direction::Egress, Origin, ResolvedFlow};

use crate::{
    addressing::Family,
    citation::Citation,
    pod_classes::PodClasses,
    samples::{Sample, decisions, placed},
};

#[derive(Default)]
pub struct Assumed {
    pub notes: Vec<String>,
    /// How another public address would turn the verdict.
    pub guesses: Vec<String>,
}

/// So many blocks are named, of a list that can be long.
const MOST_BLOCKS: usize = 3;

/// Gives a flow to a name an address that gets the verdict of most public ones.
pub(super) fn place(classes: &PodClasses<'_>, flow: &mut ResolvedFlow<'_>, family: Family) -> Assumed {
    let Some(name) = flow.destination.names.first() else { return Assumed::default() };
    let each = decisions(classes.cluster, flow, Egress, false, (family, &classes.addressing.public));
    let count = |passes| {
        let alike = each.iter().filter(|(_, decision)| decision.passes() == passes);
        alike.map(|(sample, _)| sample.likely).sum::<u128>()
    };
    let passes = count(true) > count(false);
    let (alike, contrary): (Vec<_>, Vec<_>) = each.iter().partition(|(_, other)| other.passes() == passes);
    let Some((usual, decision)) = alike.into_iter().max_by_key(|(sample, _)| sample.likely) else {
        return Assumed::default();
    };
    *flow = placed(flow, Egress, usual.address);

    let blocks = |is_public: bool| {
        let contrary = contrary.iter().filter(move |(sample, _)| (sample.likely > 0) == is_public);
        let blocks = contrary.filter_map(|(Sample { address, .. }, other)| {
            turning_block(classes, flow, *address, [decision, other])
        });
        blocks.unique_by(|(rule, ..)| rule.clone()).take(MOST_BLOCKS)
    };
    let otherwise = if passes { "denied" } else { "allowed" };
    let guesses = blocks(true).map(|(_, block, is_inside)| {
        let side = if is_inside { "inside" } else { "outside" };
        format!("the address of {name} is not known, and is taken to be {side} the block of {block}: if not, it is {otherwise}")
    });
    let mut notes = vec![format!("{name} is taken to have a public address outside the cluster")];
    notes.extend(blocks(false).map(|(rule, ..)| {
        format!("at some private or reserved addresses it would be {otherwise}, because of {rule}")
    }));
    Assumed { notes, guesses: guesses.collect() }
}

/// The rule and its block that tell the flow's address from another, and whether the block has the flow's.
fn turning_block(
    classes: &PodClasses<'_>,
    flow: &ResolvedFlow<'_>,
    address: IpAddr,
    decisions: [&Decision; 2],
) -> Option<(Citation, Citation, bool)> {
    let (cluster, other) = (classes.cluster, placed(flow, Egress, address));
    let decides = |origin: &Origin| {
        decisions
            .iter()
            .any(|each| matches!(each, Decision::Allowed(by) | Decision::Denied(by) if by == origin))
    };
    let policies = cluster.policies_of(flow.source.pod?, Egress, false).into_iter();
    let rules =
        policies.flat_map(|policy| policy.rules(Egress).map(move |(origin, rule)| (policy, origin, rule)));
    let differing = rules
        .filter(|(.., rule)| cluster.applies(rule, Egress, flow) != cluster.applies(rule, Egress, &other));
    // If neither rule that decides is among them, a Pass made the difference.
    let (policy, origin, rule) = differing.min_by_key(|(_, origin, _)| !decides(origin))?;
    let is_inside = cluster.applies(rule, Egress, flow);
    let holder = if is_inside { flow } else { &other };
    let block = classes.inventory.cite_match(policy, Egress, origin.rule, holder.destination);
    Some((classes.inventory.rule_ref(policy, Egress, origin.rule).rule(), block, is_inside))
}
