//! Why one connection is allowed or denied, and what would allow it.

mod cases;
mod nearest_miss;
mod side;

use cases::{Probe, cases};
use itertools::{Itertools, chain};
use policy::{Direction, Policy};
use serde::Serialize;
pub use side::{Cause, Side};
use side::{assumptions, if_audited, side};

use crate::{
    addressing::Family,
    describe,
    draft::Drafter,
    endpoints::{NoAnswer, PortSpec, Resolved, Resolver},
    inventory::{Gap, Inventory},
    pod_classes::PodClasses,
};

const TWO_PODS: &str = "this is about two of the workload's pods: no NetworkPolicy keeps a pod from itself";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allowed,
    Denied,
    /// For some pods, or in one address family.
    Partly,
    Unknown,
}

#[derive(Serialize)]
pub struct Explanation<'a> {
    pub verdict: Verdict,
    /// One for each different way in which the pods at the two ends are treated.
    pub paths: Vec<Path>,
    /// Policies to add. With them every path is allowed, and nothing else is denied that was not.
    #[serde(skip)]
    pub fix: Vec<Policy>,
    #[serde(skip)]
    pub cluster_policy_version: &'a str,
    pub notes: Vec<String>,
    /// The verdict rests on where a pod will be, which is not known yet. A note says how.
    #[serde(rename = "guess")]
    pub is_guess: bool,
    pub unknown: Vec<&'a Gap>,
}

#[derive(Serialize)]
pub struct Path {
    pub source: String,
    pub destination: String,
    pub port: String,
    pub families: Vec<Family>,
    pub allowed: bool,
    pub egress: Side,
    pub ingress: Side,
}

/// Answers questions about one inventory.
pub struct Explainer<'a> {
    resolver: Resolver<'a>,
}

impl<'a> Explainer<'a> {
    /// `namespace` is that of names that have none.
    pub fn new(classes: &'a PodClasses<'a>, namespace: &'a str) -> Self {
        Self { resolver: Resolver::new(classes, namespace) }
    }

    pub fn explain(
        &mut self,
        source: &str,
        destination: &str,
        port: Option<&PortSpec>,
    ) -> Result<Explanation<'a>, NoAnswer> {
        let Resolver { classes, inventory, .. } = self.resolver;
        self.resolver.gaps.clear();
        let sources = match self.resolver.find(source)? {
            Resolved::Endpoints(endpoints) => endpoints,
            Resolved::Service(id, _) => {
                let message = format!("{id} is a Service, which opens no connection: give a workload");
                return Err(NoAnswer(message));
            }
        };
        self.resolver.notes.clear();
        let targets = self.resolver.destination(destination, port)?;
        let cases = cases(classes, sources, targets);
        if cases.is_empty() {
            return Err(NoAnswer(format!("{source} and {destination} have no address family in common")));
        }

        let (mut paths, mut drafter, mut allowed_cases) = (Vec::<Path>::new(), Drafter::new(inventory), 0);
        let (mut notes, mut guesses) = (std::mem::take(&mut self.resolver.notes), Vec::new());
        for case in &cases {
            let is_allowed = case[0].verdict.allowed();
            allowed_cases += usize::from(is_allowed);
            for probe @ Probe { from, to, flow, verdict, .. } in case {
                for direction in Direction::ALL {
                    notes.extend(if_audited(classes.cluster, probe, direction));
                    if !is_allowed && !verdict[direction].passes() {
                        drafter.allow(direction, [from, to], flow.port, &verdict[direction], false);
                    }
                }
                let is_one_workload =
                    from.member.zip(to.member).is_some_and(|(from, to)| from.workload.id == to.workload.id);
                if !verdict.allowed() && !flow.to_itself && is_one_workload {
                    notes.push(TWO_PODS.into());
                }
                guesses.extend(assumptions(inventory, probe));
                let path = Path::new(inventory, probe);
                match paths.iter_mut().find(|known| known.is_like(&path)) {
                    Some(known) if known.families != path.families => known.families = Family::ALL.into(),
                    Some(_) => {}
                    None => paths.push(path),
                }
            }
        }

        let unknown = self.unknown(&cases);
        let verdict = match allowed_cases {
            _ if !unknown.is_empty() => Verdict::Unknown,
            _ if paths.iter().all(|path| !path.allowed) => Verdict::Denied,
            count if count == cases.len() => Verdict::Allowed,
            _ => Verdict::Partly,
        };
        let mut fix = drafter.policies();
        fix.retain(|_| verdict != Verdict::Unknown && !drafter.is_incomplete);
        let is_guess = !guesses.is_empty();
        let notes = chain![notes, guesses, drafter.notes()].unique().collect();
        let cluster_policy_version = self.resolver.classes.inventory.cluster_policy_version();
        Ok(Explanation { verdict, paths, fix, cluster_policy_version, notes, is_guess, unknown })
    }

    fn unknown(&mut self, cases: &[Vec<Probe<'a>>]) -> Vec<&'a Gap> {
        let classes = self.resolver.classes;
        let members = cases.iter().flatten().flat_map(|probe| [probe.from.member, probe.to.member]).flatten();
        let mut namespaces = members.map(|member| &member.workload.id.namespace);
        let mut unknown = classes.deciding_gaps(namespaces.clone());
        unknown.extend(namespaces.find_map(|namespace| classes.inventory.gap("Pod", Some(namespace))));
        unknown.append(&mut self.resolver.gaps);
        unknown.sort_by_key(|gap| gap.kind);
        unknown.dedup();
        unknown
    }
}

impl Path {
    fn new(inventory: &Inventory, probe @ Probe { from, names, flow, verdict, .. }: &Probe<'_>) -> Self {
        let [egress, ingress] =
            [Direction::Egress, Direction::Ingress].map(|each| side(inventory, probe, each));
        let [source, destination] = names.clone();
        let (port, families) = (describe::port(flow.port), vec![from.family]);
        Self { source, destination, port, families, allowed: verdict.allowed(), egress, ingress }
    }

    fn is_like(&self, other: &Self) -> bool {
        (&self.source, &self.destination, &self.port, &self.egress, &self.ingress)
            == (&other.source, &other.destination, &other.port, &other.egress, &other.ingress)
    }
}
