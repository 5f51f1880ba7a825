//! Finds what is probably not what a policy's author meant.

mod catalogue;
mod dns;
mod effects;
mod order;
mod ports;
mod writing;

use std::ops::RangeInclusive;

pub use catalogue::{Level, Lint};
use policy::Direction;
use serde::Serialize;

use crate::{
    Citation, Matrix, Scene,
    matrix::{Compiled, Step},
    words::Site,
};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub at: Citation,
    #[serde(flatten)]
    pub lint: Lint,
    pub message: String,
}

struct Linter<'a> {
    matrix: &'a Matrix<'a>,
    scene: &'a Scene<'a>,
    node_ports: RangeInclusive<u16>,
    /// For each class.
    fronts: Vec<ports::Front<'a>>,
    findings: Vec<Finding>,
}

/// In the order of their files and lines.
pub fn lint<'a>(matrix: &'a Matrix<'a>, node_ports: RangeInclusive<u16>) -> Vec<Finding> {
    let mut linter = Linter {
        matrix,
        scene: matrix.scene,
        node_ports,
        fronts: ports::fronts(matrix.scene),
        findings: Vec::new(),
    };
    for compiled in &matrix.policies {
        linter.spelling(compiled.policy);
        linter.unmatched_subject(compiled);
        for direction in Direction::ALL {
            for step in &compiled.steps[direction] {
                let rule = Rule {
                    compiled,
                    step,
                    direction,
                    site: matrix.scene.site(step.policy, direction, step.index),
                };
                linter.split_peer(&rule);
                linter.unmatched_peers(&rule);
                linter.unmatched_port_names(&rule);
                linter.translated_ports(&rule);
                linter.one_sided(&rule);
            }
        }
    }
    linter.blocked_dns();
    linter.unisolated();
    linter.covered_rules();
    linter.equal_priorities();
    let mut findings = linter.findings;
    findings.sort_by(|one, other| {
        (&one.at.field.file, one.at.field.line, one).cmp(&(&other.at.field.file, other.at.field.line, other))
    });
    findings.dedup();
    findings
}

struct Rule<'a> {
    compiled: &'a Compiled<'a>,
    step: &'a Step<'a>,
    direction: Direction,
    site: Site<'a>,
}

impl Linter<'_> {
    fn report(&mut self, lint: Lint, at: Citation, message: String) {
        self.findings.push(Finding { at, lint, message });
    }
}
