//! Finds what is probably not what a policy's author meant.
//!
//! A new lint is an entry in `lint/catalogue.rs`, a function in a file of `lint/checks/` that is listed in
//! `checks::ALL`, and a row in `docs/lint.md`.

mod catalogue;
mod checks;
mod coverage;
mod linter;
mod near_miss;
mod pods;
mod unknown;

use std::ops::RangeInclusive;

pub use catalogue::{Level, Lint};
pub use coverage::Unchecked;
pub use linter::Finding;
use linter::Linter;
use pods::Pods;

use crate::{inventory::Inventory, matrix::Matrix};

/// In the order of their files and lines.
pub fn lint<'a>(matrix: &'a Matrix<'a>, node_ports: RangeInclusive<u16>) -> Vec<Finding> {
    let (classes, inventory) = (matrix.classes, matrix.classes.inventory);
    let pods = &Pods::new(classes);
    let mut linter = Linter { matrix, classes, inventory, pods, node_ports, findings: Vec::new() };
    checks::ALL.iter().for_each(|check| check(&mut linter));
    let mut findings = linter.findings;
    findings.sort_by(|one, other| {
        (&one.at.field.file, one.at.field.line, one).cmp(&(&other.at.field.file, other.at.field.line, other))
    });
    findings.dedup();
    findings
}

/// A warning for each id in a `podfence/lint-ignore` that is no lint's.
pub fn unknown_ids(inventory: &Inventory) -> impl Iterator<Item = String> {
    inventory.details.objects.iter().flat_map(|(object, written)| {
        let unknown =
            written.ignored_lints.iter().filter(|id| Lint::ALL.iter().all(|lint| lint.id != id.as_str()));
        unknown
            .map(move |id| format!("{object}: podfence/lint-ignore has {:?}, which is no lint", id.as_str()))
    })
}
