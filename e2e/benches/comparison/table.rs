//! The figures as a Markdown table for each size.

use std::{collections::BTreeSet, fmt};

use itertools::Itertools;
use podfence_e2e::samples::percentile;

use crate::{
    contender::Contender,
    report::{Figure, Measure, Report, rounded},
};

/// Picks the agents that this build is compared with.
type IsOther = fn(&str) -> bool;

/// The median of the runs, with the least and the greatest if there are several.
fn spread(values: impl Iterator<Item = f64>) -> Option<String> {
    let mut values = Vec::from_iter(values);
    let median = (!values.is_empty()).then(|| rounded(percentile(&mut values, 50)))?;
    Some(match values[..] {
        [least, .., greatest] => format!("{median} ({} to {})", rounded(least), rounded(greatest)),
        _ => median,
    })
}

fn cell(report: &Report, measure: Measure, pods: usize, agent: &str) -> String {
    let own = || report.row(measure, pods).filter(|figure| figure.agent == agent);
    let ratio = spread(own().filter_map(Figure::ratio));
    match (report.median(measure, pods, agent), ratio) {
        (None, _) => own().next().map_or("", |_| "too slow").into(),
        (Some(value), None) => rounded(value),
        (Some(value), Some(ratio)) => format!("{}; {ratio} × floor", rounded(value)),
    }
}

/// This build's figure divided by the best of the others in the same run. Packets are compared by their ratios, since
/// each agent has floors of its own.
fn quotient(report: &Report, measure: Measure, pods: usize, is_other: IsOther) -> String {
    let compared = |figure: &Figure| {
        let value = if matches!(measure, Measure::Packets { .. }) { figure.ratio() } else { figure.value };
        // A difference that is lost in the noise has no ratio.
        value.filter(|value| *value > 0.0)
    };
    let of_run = |own: &Figure| {
        let others =
            report.row(measure, pods).filter(|figure| figure.run == own.run && is_other(figure.agent));
        Some(compared(own)? / others.filter_map(compared).min_by(f64::total_cmp)?)
    };
    let own = report.row(measure, pods).filter(|figure| figure.agent == Contender::PODFENCE);
    spread(own.filter_map(of_run)).unwrap_or_default()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let agents = Vec::from_iter(self.agents());
        let quotients: [(_, IsOther); 2] = [
            ("÷ best peer", |agent| ![Contender::PODFENCE, Contender::BASELINE].contains(&agent)),
            ("÷ baseline", |agent| agent == Contender::BASELINE),
        ];
        let quotients =
            Vec::from_iter(quotients.into_iter().filter(|(_, is)| agents.iter().any(|agent| is(agent))));
        let heads = Vec::from_iter(agents.iter().chain(quotients.iter().map(|(head, _)| head)));
        for pods in BTreeSet::from_iter(self.0.iter().map(|figure| figure.pods)) {
            writeln!(
                f,
                "\n| {pods} pods | {} |\n|---|{}",
                heads.iter().join(" | "),
                "---|".repeat(heads.len())
            )?;
            let measures = self.0.iter().filter(|figure| figure.pods == pods).map(|figure| figure.measure);
            for measure in BTreeSet::from_iter(measures) {
                let cells = agents.iter().map(|agent| cell(self, measure, pods, agent));
                let quotients =
                    quotients.iter().map(|(_, is_other)| quotient(self, measure, pods, *is_other));
                writeln!(f, "| {} | {} |", measure.title(), cells.chain(quotients).join(" | "))?;
            }
        }
        Ok(())
    }
}
