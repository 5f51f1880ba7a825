//! What is measured, and the figures of each run.

use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use podfence_e2e::samples::median;

use crate::{delays::Delays, packets::Traffic, stage::Floor};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Measure {
    PolicyChange,
    LabelChange,
    BridgedPolicyChange,
    Packets {
        bridged: bool,
        floor: Floor,
        traffic: Traffic,
    },
    Memory,
    AnonymousMemory,
    PeakMemory,
    BytesPerPod,
    Relist,
    IrrelevantUpdate,
    RelevantUpdate,
    Start,
    /// With a floor, that is the figure for the fewest.
    Rules(u16),
    Relabel,
    Blocks,
    Policies,
    RolloutLag,
    RolloutCpu,
    ServerStartCpu,
    ServerStartBytes,
    ServerUpdateCpu,
    ServerUpdateBytes,
    IdleServerUpdateBytes,
}

impl Measure {
    pub fn title(self) -> String {
        let title = match self {
            Self::PolicyChange => "Policy change to packets, ms",
            Self::LabelChange => "Label change to packets, ms",
            Self::BridgedPolicyChange => "Policy change on a bridge, ms",
            Self::Packets { bridged, floor, traffic } => {
                let wiring = if bridged { "on a bridge" } else { "routed" };
                return format!("{}, {wiring}, beside {}, µs", traffic.title(), floor.title());
            }
            Self::BytesPerPod => "Bytes for each further pod",
            Self::Memory => "Memory, MiB",
            Self::AnonymousMemory => "Of that, not backed by a file, MiB",
            Self::PeakMemory => "Peak memory, MiB",
            Self::Relist => "Added by a relist, MiB",
            Self::IrrelevantUpdate => "CPU per irrelevant update, ms",
            Self::RelevantUpdate => "CPU per relevant update, ms",
            Self::Start => "Start to enforcement, s",
            Self::Rules(count) => return format!("Added to a first packet by {count} rules, µs"),
            Self::Relabel => "Relabelling a namespace of 5,000 pods, ms",
            Self::Blocks => "A new policy with 10,000 blocks, ms",
            Self::Policies => "Editing one of a pod's 1,000 policies, ms",
            Self::RolloutLag => "Rollout of 1,000 pods: the last one's delay, ms",
            Self::RolloutCpu => "Rollout of 1,000 pods: CPU, ms",
            Self::ServerStartCpu => "API server: CPU for an agent's start, ms",
            Self::ServerStartBytes => "API server: sent for an agent's start, MB",
            Self::ServerUpdateCpu => "API server: CPU per agent and update, µs",
            Self::ServerUpdateBytes => "API server: bytes per agent and update",
            Self::IdleServerUpdateBytes => "The same where no rule needs remote pods",
        };
        title.into()
    }
}

#[derive(Serialize)]
pub struct Figure {
    pub measure: Measure,
    pub pods: usize,
    pub agent: &'static str,
    pub run: usize,
    /// `None` if the agent did not obey in time.
    pub value: Option<f64>,
    /// What a plain watch, or a node with no agent, took meanwhile.
    pub floor: Option<f64>,
    pub samples: Option<usize>,
}

impl Figure {
    pub fn ratio(&self) -> Option<f64> {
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

/// The figures of one run of one agent at one size.
pub struct Column<'a> {
    report: &'a mut Report,
    pods: usize,
    agent: &'static str,
    run: usize,
}

impl Report {
    pub fn column(&mut self, pods: usize, agent: &'static str, run: usize) -> Column<'_> {
        Column { report: self, pods, agent, run }
    }

    pub fn agents(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|figure| figure.agent).unique()
    }

    /// Of the runs that have a figure.
    pub fn median(&self, measure: Measure, pods: usize, agent: &str) -> Option<f64> {
        let own = self.row(measure, pods).filter(|figure| figure.agent == agent);
        Some(Vec::from_iter(own.filter_map(|figure| figure.value))).filter(|all| !all.is_empty()).map(median)
    }

    pub fn row(&self, measure: Measure, pods: usize) -> impl Iterator<Item = &Figure> {
        self.0.iter().filter(move |figure| (figure.measure, figure.pods) == (measure, pods))
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(&self.0).unwrap()
    }
}

impl Column<'_> {
    fn push(&mut self, measure: Measure, value: Option<f64>, floor: Option<f64>, samples: Option<usize>) {
        let figure =
            Figure { measure, pods: self.pods, agent: self.agent, run: self.run, value, floor, samples };
        eprintln!("  {}: {figure}", measure.title());
        self.report.0.push(figure);
    }

    pub fn put(&mut self, measure: Measure, value: impl Into<Option<f64>>) {
        self.push(measure, value.into(), None, None);
    }

    pub fn is_first_run(&self) -> bool {
        self.run == 0
    }

    /// Whether the agent did not enforce in time, in an earlier run.
    pub fn has_failed_to_start(&self) -> bool {
        self.report
            .row(Measure::Start, self.pods)
            .any(|figure| figure.agent == self.agent && figure.value.is_none())
    }

    /// Puts the memory, and what each pod has added to that of the next smaller size.
    pub fn memory(&mut self, mebibytes: f64) {
        self.put(Measure::Memory, mebibytes);
        let is_earlier = |each: &&Figure| {
            (each.measure, each.agent, each.run) == (Measure::Memory, self.agent, self.run)
                && each.pods < self.pods
        };
        if let Some(&Figure { pods, value: Some(before), .. }) = self.report.0.iter().rfind(is_earlier) {
            self.put(
                Measure::BytesPerPod,
                (mebibytes - before) * f64::from(1 << 20) / (self.pods - pods) as f64,
            );
        }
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
