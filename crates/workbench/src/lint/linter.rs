//! What a check reads, and where it reports.

use std::ops::RangeInclusive;

use itertools::Itertools;
use policy::{Direction, Policy};
use serde::Serialize;

use super::{catalogue::Lint, pods::Pods};
use crate::{
    citation::{Citation, RuleRef, object_of},
    inventory::{Inventory, ObjectRef, Written},
    matrix::{CompiledPolicy, Matrix, RuleEntry},
    pod_classes::PodClasses,
};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub at: Citation,
    #[serde(flatten)]
    pub lint: Lint,
    pub message: String,
}

pub struct Linter<'a> {
    pub inventory: &'a Inventory,
    pub classes: &'a PodClasses<'a>,
    pub matrix: &'a Matrix<'a>,
    pub pods: &'a Pods<'a>,
    pub node_ports: RangeInclusive<u16>,
    pub findings: Vec<Finding>,
}

pub struct Rule<'a> {
    pub compiled: &'a CompiledPolicy<'a>,
    pub entry: &'a RuleEntry<'a>,
    pub direction: Direction,
    pub source: RuleRef<'a>,
}

impl<'a> Linter<'a> {
    /// Every rule of every policy.
    pub fn rules(&self) -> Vec<Rule<'a>> {
        let of_policy = |(compiled, direction): (&'a CompiledPolicy<'a>, Direction)| {
            compiled.entries[direction].iter().map(move |entry| {
                let source = self.inventory.rule_ref(entry.policy, direction, entry.index);
                Rule { compiled, entry, direction, source }
            })
        };
        self.matrix.policies.iter().cartesian_product(Direction::ALL).flat_map(of_policy).collect()
    }

    pub fn written(&self, policy: &Policy) -> Option<&'a Written> {
        self.inventory.details.objects.get(&object_of(policy))
    }

    /// Whether an object's `podfence/lint-ignore` names a lint.
    pub fn is_ignored(&self, lint: Lint, object: &ObjectRef) -> bool {
        self.inventory
            .details
            .objects
            .get(object)
            .is_some_and(|written| written.ignored_lints.contains(lint.id))
    }

    /// Whether a policy selects workloads, and each of them ignores a lint.
    fn subjects_ignore(&self, lint: Lint, object: &ObjectRef) -> bool {
        let policy = self.inventory.cluster.policies.get(&object.id());
        policy.filter(|policy| object_of(policy) == *object).is_some_and(|policy| {
            let mut subjects = self.pods.matching(&policy.subject).peekable();
            subjects.peek().is_some() && subjects.all(|each| self.is_ignored(lint, &each.workload.id))
        })
    }

    pub fn report(&mut self, lint: Lint, at: Citation, message: String) {
        if !self.is_ignored(lint, &at.object) && !self.subjects_ignore(lint, &at.object) {
            self.findings.push(Finding { at, lint, message });
        }
    }
}
