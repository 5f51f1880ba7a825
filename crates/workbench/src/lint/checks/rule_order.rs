//! Lints of rules that others make useless, and of orders that are left open.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use policy::{Action, Direction, Name, Operator, Policy, Tier};

use crate::{
    citation::Citation,
    implication::{covers, may_meet, may_overlap},
    lint::{catalogue::Lint, linter::Linter},
    matrix::RuleEntry,
};

pub fn covered_rule(linter: &mut Linter<'_>) {
    for direction in Direction::ALL {
        let (mut admin, mut baseline) = (Vec::new(), Vec::new());
        let mut namespaces = BTreeMap::<_, Vec<_>>::new();
        for entry in linter.matrix.policies.iter().flat_map(|compiled| &compiled.entries[direction]) {
            match entry.policy.tier {
                Tier::Admin(_) => admin.push(entry),
                Tier::Namespace => namespaces.entry(&entry.policy.id.namespace).or_default().push(entry),
                Tier::Baseline(_) => baseline.push(entry),
            }
        }
        for tier in namespaces.values().chain([&admin, &baseline]) {
            let subjects = Subjects::new(tier);
            for (index, entry) in tier.iter().enumerate() {
                let mut candidates = subjects.around(entry.policy);
                let Some(wide) = covering(tier, &candidates, index, &admin) else { continue };
                let alternative = apart(linter, entry.policy, wide.policy);
                // A rule of its own file covers it whichever other files are applied.
                let beside = alternative.and_then(|_| {
                    candidates.retain(|other| apart(linter, entry.policy, tier[*other].policy).is_none());
                    covering(tier, &candidates, index, &[])
                });
                let alternative = alternative.filter(|_| beside.is_none());
                report_covered(linter, direction, entry, beside.unwrap_or(wide), alternative);
            }
        }
    }
}

/// For policies of two files, a file which shows that they may not be applied together.
fn apart<'a>(linter: &Linter<'a>, one: &Policy, other: &Policy) -> Option<&'a Name> {
    let [ours, theirs] = [one, other].map(|policy| &linter.inventory.sources[&policy.id].subject.file);
    (ours != theirs).then(|| linter.alternative_policy(&[&one.id.namespace]))?
}

/// The rules of a tier by the rarest label that their subject needs, so that not every pair is compared.
struct Subjects<'a>(HashMap<Option<(&'a Name, &'a Name)>, Vec<usize>>);

/// For each requirement of a subject that lists values, the labels that meet it.
fn needed_labels(policy: &Policy) -> impl Iterator<Item = Vec<(&Name, &Name)>> {
    policy.subject.pods.requirements().iter().filter_map(|requirement| match &requirement.operator {
        Operator::In(values) => Some(values.iter().map(|value| (&requirement.key, value)).collect()),
        _ => None,
    })
}

impl<'a> Subjects<'a> {
    fn new(tier: &[&RuleEntry<'a>]) -> Self {
        let counts = tier.iter().flat_map(|entry| needed_labels(entry.policy)).flatten().counts();
        let keyed = tier.iter().enumerate().flat_map(|(index, entry)| {
            let rarest = needed_labels(entry.policy)
                .min_by_key(|labels| labels.iter().map(|label| counts[label]).sum::<usize>());
            let keys = rarest.map_or(vec![None], |labels| labels.into_iter().map(Some).collect());
            keys.into_iter().map(move |key| (key, index))
        });
        Self(keyed.into_group_map())
    }

    /// The indexes, in order, of the rules whose subject may include this one's.
    fn around(&self, policy: &'a Policy) -> Vec<usize> {
        let keys = needed_labels(policy).flatten().map(Some).chain([None]);
        keys.filter_map(|key| self.0.get(&key)).flatten().copied().sorted_unstable().dedup().collect()
    }
}

/// The rule among `candidates` that leaves nothing to do for the one at `index` of its tier.
fn covering<'a>(
    tier: &[&'a RuleEntry<'a>],
    candidates: &[usize],
    index: usize,
    admin: &[&'a RuleEntry<'a>],
) -> Option<&'a RuleEntry<'a>> {
    let entry = tier[index];
    let (before, after) = candidates.split_at(candidates.partition_point(|other| *other < index));
    // An audited rule makes no enforced one useless.
    let replaces = |wide: &RuleEntry<'_>, narrow: &RuleEntry<'_>| {
        (narrow.policy.audited || !wide.policy.audited) && covers(wide, narrow)
    };
    let earlier = || before.iter().map(|other| tier[*other]).find(|wide| replaces(wide, entry));
    let admin_deny = || {
        let at = admin.iter().position(|wide| wide.rule.action == Action::Deny && replaces(wide, entry))?;
        let passes = admin[..at].iter().any(|pass| pass.rule.action == Action::Pass && may_meet(pass, entry));
        (!passes).then_some(admin[at])
    };
    // The order of NetworkPolicy rules means nothing, so of two equal ones only the later is named.
    let later = || {
        after.iter().map(|other| tier[*other]).find(|wide| replaces(wide, entry) && !replaces(entry, wide))
    };
    match entry.policy.tier {
        Tier::Admin(_) => earlier(),
        Tier::Namespace => admin_deny().or_else(earlier).or_else(later),
        Tier::Baseline(_) => earlier().or_else(admin_deny),
    }
}

fn report_covered(
    linter: &mut Linter<'_>,
    direction: Direction,
    entry: &RuleEntry<'_>,
    wide: &RuleEntry<'_>,
    alternative: Option<&Name>,
) {
    let [at, other] =
        [entry, wide].map(|each| linter.inventory.rule_ref(each.policy, direction, each.index).rule());
    if entry.rule.action == wide.rule.action {
        linter.report_unless(alternative, Lint::REDUNDANT_RULE, at, format!("{other} covers it"));
    } else {
        let message = format!("it is never reached: the {:?} of {other} comes first", wide.rule.action);
        linter.report_unless(alternative, Lint::SHADOWED_RULE, at, message);
    }
}

pub fn equal_priority(linter: &mut Linter<'_>) {
    let policies = linter.matrix.policies.iter().map(|compiled| compiled.policy);
    let policies = Vec::from_iter(policies.filter(|policy| policy.tier != Tier::Namespace));
    let compete = |one: &Policy, other: &Policy| {
        may_overlap(&one.subject, &other.subject)
            && Direction::ALL.iter().any(|each| one.rules[*each].is_some() && other.rules[*each].is_some())
    };
    for equals in policies.chunk_by(|one, other| one.tier == other.tier) {
        for (index, later) in equals.iter().enumerate() {
            let mut rivals = equals[..index].iter().filter(|earlier| compete(earlier, later));
            let beside = rivals.clone().find(|earlier| apart(linter, later, earlier).is_none());
            if let Some(earlier) = beside.or_else(|| rivals.next()) {
                let at = Citation::in_policy(later, &linter.inventory.sources[&later.id].priority);
                let message =
                    format!("{} has the same priority, and comes first only by its name", earlier.id);
                linter.report_unless(apart(linter, later, earlier), Lint::EQUAL_PRIORITY, at, message);
            }
        }
    }
}
