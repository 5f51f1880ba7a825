//! What a check reads, and where it reports.

use std::ops::RangeInclusive;

use itertools::Itertools;
use policy::Direction;
use serde::Serialize;

use super::catalogue::Lint;
use crate::{
    citation::{Citation, RuleRef},
    inventory::Inventory,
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

    pub fn report(&mut self, lint: Lint, at: Citation, message: String) {
        self.findings.push(Finding { at, lint, message });
    }
}
