//! The figures, as a table and as JSON.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;

use podfence_e2e::samples::median;

use crate::{contender::Contender, delays::Delays};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Measure {
    PolicyChange,
    LabelChange,
    NewConnection,
    RoundTrip,
    Memory,
    PeakMemory,
    Relist,
    IrrelevantUpdate,
    RelevantUpdate,
    Start,
    Rules10,
    Rules100,
    Rules1000,
    Relabel,
    Blocks,
    Policies,
    RolloutLag,
    RolloutCpu,
}

impl Measure {
    pub fn title(self) -> &'static str {
        match self {
            Self::PolicyChange => "Policy change to packets, ms",
            Self::LabelChange => "Label change to packets, ms",
            Self::NewConnection => "New connection, µs",
            Self::RoundTrip => "Established round trip, µs",
            Self::Memory => "Memory, MiB",
            Self::PeakMemory => "Peak memory, MiB",
            Self::Relist => "Added by a relist, MiB",
            Self::IrrelevantUpdate => "CPU per irrelevant update, ms",
            Self::RelevantUpdate => "CPU per relevant update, ms",
            Self::Start => "Start to enforcement, s",
            Self::Rules10 => "Added to a first packet by 10 rules, µs",
            Self::Rules100 => "Added by 100 rules, µs",
            Self::Rules1000 => "Added by 1,000 rules, µs",
            Self::Relabel => "Relabelling a namespace of 5,000 pods, ms",
            Self::Blocks => "A new policy with 10,000 blocks, ms",
            Self::Policies => "Editing one of a pod's 1,000 policies, ms",
            Self::RolloutLag => "Rollout of 1,000 pods: the last one's delay, ms",
            Self::RolloutCpu => "Rollout of 1,000 pods: CPU, ms",
        }
    }
}

#[derive(Serialize)]
pub struct Figure {
    pub measure: Measure,
    pub pods: usize,
    pub agent: &'static str,
    /// `None` if the agent did not obey in time.
    pub value: Option<f64>,
    /// What a plain watch, or conntrack alone, took meanwhile.
    pub floor: Option<f64>,
    pub samples: Option<usize>,
}

impl Figure {
    fn ratio(&self) -> Option<f64> {
        Some(self.value? / self.floor?)
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.value.map_or("too slow".into(), rounded))?;
        self.ratio().iter().try_for_each(|ratio| write!(f, " ({}×)", rounded(*ratio)))
    }
}

/// To three significant digits, or to a whole number.
pub fn rounded(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.abs().log10().floor()).clamp(0.0, 3.0) as usize)
}

#[derive(Default)]
pub struct Report(pub Vec<Figure>);

/// The figures of one agent at one size.
pub struct Column<'a> {
    report: &'a mut Report,
    pods: usize,
    agent: &'static str,
}

impl Report {
    pub fn column(&mut self, pods: usize, agent: &'static str) -> Column<'_> {
        Column { report: self, pods, agent }
    }

    pub fn row(&self, measure: Measure, pods: usize) -> impl Iterator<Item = &Figure> {
        self.0.iter().filter(move |figure| (figure.measure, figure.pods) == (measure, pods))
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(&self.0).unwrap()
    }
}

/// A Markdown table for each size. In brackets is the ratio to the floor. With a baseline, a last column
/// divides this build's figure by the baseline's, or its ratio by the baseline's where there is a floor.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const QUOTIENT: &str = "podfence ÷ baseline";
        for pods in BTreeSet::from_iter(self.0.iter().map(|figure| figure.pods)) {
            let mut heads = Vec::from_iter(self.row(Measure::Start, pods).map(|figure| figure.agent));
            heads.extend(heads.contains(&Contender::BASELINE).then_some(QUOTIENT));
            writeln!(f, "\n| {pods} pods | {} |\n|---|{}", heads.join(" | "), "---|".repeat(heads.len()))?;
            let measures = self.0.iter().filter(|figure| figure.pods == pods).map(|figure| figure.measure);
            for measure in BTreeSet::from_iter(measures) {
                let of = |agent| self.row(measure, pods).find(|figure| figure.agent == agent);
                let compared = |agent| of(agent).and_then(|figure| figure.ratio().or(figure.value));
                let cells = heads.iter().map(|&head| match head {
                    QUOTIENT => {
                        Some(rounded(compared(Contender::PODFENCE)? / compared(Contender::BASELINE)?))
                    }
                    agent => of(agent).map(Figure::to_string),
                });
                let cells = Vec::from_iter(cells.map(Option::unwrap_or_default));
                writeln!(f, "| {} | {} |", measure.title(), cells.join(" | "))?;
            }
        }
        Ok(())
    }
}

impl Column<'_> {
    fn push(&mut self, measure: Measure, value: Option<f64>, floor: Option<f64>, samples: Option<usize>) {
        let figure = Figure { measure, pods: self.pods, agent: self.agent, value, floor, samples };
        eprintln!("  {}: {figure}", measure.title());
        self.report.0.push(figure);
    }

    pub fn put(&mut self, measure: Measure, value: impl Into<Option<f64>>) {
        self.push(measure, value.into(), None, None);
    }

    pub fn beside(&mut self, measure: Measure, [value, floor]: [f64; 2]) {
        self.push(measure, Some(value), Some(floor), None);
    }

    /// Takes the medians, and returns whether there are any.
    pub fn delay(&mut self, measure: Measure, delays: Option<Delays>) -> bool {
        let of = |part: usize| delays.as_ref().map(|all| median(all.iter().map(|each| each[part]).collect()));
        self.push(measure, of(0), of(1), delays.as_ref().map(Vec::len));
        delays.is_some()
    }

    /// The same for the writes that open a path, which are the ones that add much.
    pub fn opening(&mut self, measure: Measure, delays: Option<Delays>) {
        self.delay(measure, delays.map(|all| all.into_iter().skip(1).step_by(2).collect()));
    }
}
