//! What is wrong in the model. It is logged once each time that it goes wrong.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    mem,
    net::IpAddr,
};

use itertools::{Itertools, chain};
use policy::{Id, Pod};

use super::tables::{Table, Tables};
use crate::snapshot::fault_line;

/// Each of these states is normal for a moment, as a pod starts or ends. The last is normal for longer: a pod that
/// is deleted with no grace period leaves the API at once, and kubelet may still give its containers their 30 s.
const TICKS_BEFORE_WARNING: [usize; 4] = [3, 3, 3, 60];
const MEANINGS: [&str; 4] = [
    "no CNI result from the runtime, so new pods may wait for their status (check --cni-results-dir)",
    "outside this node's pod ranges, where new pods are not closed (check --pod-cidrs)",
    "on another node but inside this node's pod ranges, so new pods are closed only on their own links",
    "a live sandbox with no Pod, or with one past the limits, so it is closed wherever a policy could select it",
];

#[derive(Default)]
pub struct Warnings {
    reads_cni_results: bool,
    logged: BTreeSet<String>,
    findings: [Finding; 4],
    /// The engine's, when those were found.
    revision: Option<u64>,
}

#[derive(Default)]
struct Finding {
    /// For how many ticks in a row each has been in this state.
    pods: BTreeMap<Id, usize>,
    line: Option<String>,
    is_logged: bool,
}

impl Warnings {
    pub fn new(reads_cni_results: bool) -> Self {
        Self { reads_cni_results, ..Self::default() }
    }

    pub fn update(&mut self, tables: &Tables, ticks: bool) {
        let (table, engine) = (&tables.enforced, &tables.enforced.engine);
        let node = engine.node().and_then(|node| node.fault.clone());
        let conflicts = engine.conflicts().into_iter().map(|(address, pods)| {
            format!(
                "several pods show one address, and the first holds it: {address}: {}",
                pods.iter().join(", ")
            )
        });
        let faults = engine.suspensions().map(|(policy, fault)| fault_line(&policy.to_string(), fault));
        let known =
            mem::replace(&mut self.logged, chain![node, conflicts, faults, tables.audit_warning()].collect());
        self.logged.difference(&known).for_each(|line| tracing::warn!("{line}"));

        if self.revision.replace(engine.local_revision()) != self.revision || ticks {
            self.find_suspect_pods(table);
        }
        for (finding, limit) in self.findings.iter_mut().zip(TICKS_BEFORE_WARNING).filter(|_| ticks) {
            finding.pods.values_mut().for_each(|ticks| *ticks = ticks.saturating_add(1));
            finding.is_logged &= !finding.pods.is_empty();
            if let Some(line) = &finding.line
                && finding.pods.values().any(|ticks| *ticks >= limit)
                && !mem::replace(&mut finding.is_logged, true)
            {
                tracing::warn!("{line}");
            }
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.findings.iter().filter_map(|finding| finding.line.clone())
    }

    pub fn suspect_pods(&self) -> [usize; 4] {
        self.findings.each_ref().map(|finding| finding.pods.len())
    }

    fn find_suspect_pods(&mut self, Table { engine, compiler, .. }: &Table) {
        let (view, closes) = (engine.view(), compiler.settings().close_unclaimed);
        let local = |is: &dyn Fn(&IpAddr, &Pod) -> bool| -> BTreeSet<&Id> {
            view.endpoints().filter(|(address, pod, _)| is(address, pod)).map(|(_, pod, _)| &pod.id).collect()
        };
        let found = [
            local(&|_, pod| self.reads_cni_results && pod.precedence.recorded.is_none()),
            local(&|address, _| closes && !engine.pod_ranges().iter().any(|range| range.contains(address))),
            engine.remote_pods_in_ranges().filter(|_| closes).map(|pod| &pod.id).collect(),
            local(&|_, pod| pod.is_orphan()),
        ];
        for ((finding, pods), meaning) in self.findings.iter_mut().zip(found).zip(MEANINGS) {
            let others = if pods.len() > 1 { format!(" and {} more", pods.len() - 1) } else { String::new() };
            let with_ticks = |pod: &Id| (pod.clone(), finding.pods.get(pod).copied().unwrap_or(0));
            finding.pods = pods.into_iter().map(with_ticks).collect();
            let oldest = finding.pods.iter().min_by_key(|(_, ticks)| Reverse(**ticks));
            finding.line = oldest.map(|(pod, _)| format!("{pod}{others}: {meaning}"));
        }
    }
}
