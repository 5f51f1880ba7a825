//! Finds what is probably not what a policy's author meant.
//!
//! A new lint is an entry in `lint/catalogue.rs`, a function in a file of `lint/checks/` that is listed in
//! `checks::ALL`, and a row in `docs/lint.md`.

mod catalogue;
mod checks;
mod linter;

use std::ops::RangeInclusive;

pub use catalogue::Lint;
pub use linter::Finding;
use linter::Linter;

use crate::matrix::Matrix;

/// In the order of their files and lines.
pub fn lint<'a>(matrix: &'a Matrix<'a>, node_ports: RangeInclusive<u16>) -> Vec<Finding> {
    let (classes, inventory) = (matrix.classes, matrix.classes.inventory);
    let mut linter = Linter { matrix, classes, inventory, node_ports, findings: Vec::new() };
    checks::ALL.iter().for_each(|check| check(&mut linter));
    let mut findings = linter.findings;
    findings.sort_by(|one, other| {
        (&one.at.field.file, one.at.field.line, one).cmp(&(&other.at.field.file, other.at.field.line, other))
    });
    findings.dedup();
    findings
}
