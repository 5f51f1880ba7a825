//! What keeps new pods from being closed at once, or from being opened at once.

use std::collections::BTreeSet;

use compiler::Compiler;
use engine::Engine;
use policy::{Id, Pod};

use super::Metrics;

/// Each of these states is normal for a moment, as a pod starts or ends.
const LOOKS_BEFORE_WARNING: usize = 3;

pub struct Exposure {
    reads_records: bool,
    /// For each finding, how many looks in a row have found it.
    streaks: [usize; 4],
}

struct Finding<'a> {
    pods: BTreeSet<&'a Id>,
    meaning: &'static str,
}

impl Finding<'_> {
    fn line(&self) -> Option<String> {
        let others = match self.pods.len().checked_sub(1)? {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        Some(format!("{}{others}: {}", self.pods.first()?, self.meaning))
    }
}

impl Exposure {
    pub fn new(reads_records: bool) -> Self {
        Self { reads_records, streaks: [0; 4] }
    }

    pub fn warnings(&self, engine: &Engine, compiler: &Compiler) -> Vec<String> {
        self.findings(engine, compiler).iter().filter_map(Finding::line).collect()
    }

    /// Sets the gauges, and logs what has lasted.
    pub fn look(&mut self, engine: &Engine, compiler: &Compiler, metrics: &Metrics) {
        metrics.closure_active.set((!compiler.closed_ranges().is_empty()).into());
        let gauges = [
            &metrics.pods_without_record,
            &metrics.pods_outside_ranges,
            &metrics.remote_pods_in_ranges,
            &metrics.unknown_sandboxes,
        ];
        for ((finding, gauge), streak) in
            self.findings(engine, compiler).iter().zip(gauges).zip(&mut self.streaks)
        {
            gauge.set(finding.pods.len() as i64);
            *streak = if finding.pods.is_empty() { 0 } else { streak.saturating_add(1) };
            if let Some(line) = finding.line().filter(|_| *streak == LOOKS_BEFORE_WARNING) {
                tracing::warn!("{line}");
            }
        }
    }

    fn findings<'a>(&self, engine: &'a Engine, compiler: &Compiler) -> [Finding<'a>; 4] {
        let closes = compiler.settings().close_unclaimed;
        let local = |is: &dyn Fn(&std::net::IpAddr, &Pod) -> bool| {
            engine
                .endpoints()
                .filter(|(address, pod, _)| is(address, pod))
                .map(|(_, pod, _)| &pod.id)
                .collect()
        };
        [
            Finding {
                pods: local(&|_, pod| self.reads_records && pod.precedence.recorded.is_none()),
                meaning: "no record from the runtime, so new pods may wait for their status (check --cni-results-dir)",
            },
            Finding {
                pods: local(&|address, _| {
                    closes && !engine.pod_ranges().iter().any(|range| range.contains(address))
                }),
                meaning: "outside this node's pod ranges, where new pods are not closed (check --pod-cidrs)",
            },
            Finding {
                pods: engine.remote_pods_in_ranges().filter(|_| closes).map(|pod| &pod.id).collect(),
                meaning: "on another node but inside this node's pod ranges, so new pods are not closed here",
            },
            Finding {
                pods: local(&|_, pod| pod.is_orphan()),
                meaning: "a live sandbox with no Pod, so it is closed wherever a policy could select it",
            },
        ]
    }
}
