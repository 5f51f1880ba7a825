//! Why one connection is allowed or denied, and what would allow it.

mod address;
mod cases;
mod domain;
mod nat;
mod nearest_miss;
mod side;

use std::collections::BTreeSet;

use cases::{Probe, cases};
pub use domain::Dns;
use itertools::{Itertools, chain};
use policy::{Direction, Policy};
use serde::Serialize;
pub use side::{Cause, Side};
use side::{assumptions, if_audited, side};

use crate::{
    addressing::Family,
    cluster_names::SYSTEM,
    describe,
    dns::{Lookup, Servers, Terms, with_system},
    draft::Drafter,
    endpoints::{Endpoint, NoAnswer, PortSpec, Resolved, Resolver},
    inventory::{Gap, Inventory},
    pod_classes::PodClasses,
};

const TWO_PODS: &str = "this is about two of the workload's pods: no NetworkPolicy keeps a pod from itself";
const USUAL_DNS: &str = "the input has no pod with k8s-app=kube-dns in kube-system, so one is assumed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allowed,
    Denied,
    /// For some pods, through some nodes, or in one address family.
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
    /// The verdict rests on something that is not known, such as where a pod will be. A note says how.
    #[serde(rename = "guess")]
    pub is_guess: bool,
    pub unknown: Vec<&'a Gap>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Path {
    pub source: String,
    pub destination: String,
    pub port: String,
    pub families: Vec<Family>,
    pub allowed: bool,
    /// What egress is judged by, where only another node translates the destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent_to: Option<String>,
    /// The addresses of nodes, one of which ingress is judged by in place of the source's.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub seen_as: BTreeSet<String>,
    pub egress: Side,
    pub ingress: Side,
    /// For a pod that connects to a domain name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns: Option<Dns>,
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
        let sources = self.sources(source)?;
        let is_name = self.resolver.is_domain_name(destination);
        self.resolver.notes.clear();
        let name = is_name.then(|| self.resolver.domain_name(destination)).transpose()?;
        let (targets, entries) = match &name {
            Some(name) => (self.resolver.behind(name, port)?, Vec::new()),
            None => self.resolver.destination(destination, port)?,
        };
        let dns = is_name.then(|| (Servers::new(classes), with_system(classes.cluster)));
        let cases = cases(classes, sources, targets, &entries);
        if cases.is_empty() {
            return Err(NoAnswer(format!("{source} and {destination} have no address family in common")));
        }

        let (mut paths, mut drafter, mut allowed_cases) = (Vec::<Path>::new(), Drafter::new(inventory), 0);
        let (mut notes, mut guesses) = (std::mem::take(&mut self.resolver.notes), Vec::new());
        for case in &cases {
            let is_allowed = case[0].verdict.allowed();
            for (index, probe @ Probe { from, to, flow, verdict, .. }) in case.iter().enumerate() {
                notes.extend_from_slice(&probe.assumed.notes);
                notes.extend(domain::unused_rules(inventory, probe));
                for direction in Direction::ALL {
                    notes.extend(if_audited(classes.cluster, probe, direction));
                    if !is_allowed && !verdict[direction].passes() {
                        drafter.allow(
                            direction,
                            probe.ends(direction),
                            &probe.seen[direction],
                            &verdict[direction],
                            false,
                        );
                    }
                }
                let is_one_workload =
                    from.member.zip(to.member).is_some_and(|(from, to)| from.workload.id == to.workload.id);
                if !verdict.allowed() && !flow.to_itself && is_one_workload {
                    notes.push(TWO_PODS.into());
                }
                let lookup =
                    dns.as_ref().zip(domain::client(probe)).and_then(|((servers, cluster), client)| {
                        let terms = Terms::of(cluster, flow, false);
                        let lookup = servers.look_up(client, terms)?;
                        if !lookup.verdict.allowed() && (index == 0 || !is_allowed) {
                            servers.allow(&mut drafter, client, terms);
                        }
                        Some(lookup)
                    });
                if let Some(lookup) = &lookup {
                    notes.extend(lookup.is_assumed.then(|| USUAL_DNS.into()));
                    let unread = inventory.gap("NetworkPolicy", Some(SYSTEM));
                    self.resolver.gaps.extend(unread.filter(|_| verdict.allowed()));
                }
                guesses.extend(guesses_of(inventory, probe, lookup.as_ref()));
                let path = Path::new(inventory, probe, lookup.as_ref());
                allowed_cases += usize::from(index == 0 && path.allowed);
                match paths.iter_mut().find(|known| known.is_like(&path)) {
                    Some(known) => known.join(path),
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

    fn sources(&mut self, source: &str) -> Result<Vec<Endpoint<'a>>, NoAnswer> {
        if self.resolver.is_domain_name(source) {
            let message = format!(
                "there is no node, workload or pod {source:?}, and a domain name cannot be a source: give its address"
            );
            return Err(NoAnswer(message));
        }
        match self.resolver.find(source)? {
            Resolved::Endpoints(endpoints) => Ok(endpoints),
            Resolved::Service(id, _) => {
                Err(NoAnswer(format!("{id} is a Service, which opens no connection: give a workload")))
            }
        }
    }

    fn unknown(&mut self, cases: &[Vec<Probe<'_>>]) -> Vec<&'a Gap> {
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

/// A connection to a name needs both the lookup and the flow, so it is no guess if either is sure to fail.
fn guesses_of(inventory: &Inventory, probe: &Probe<'_>, lookup: Option<&Lookup>) -> Vec<String> {
    let mut parts = vec![(probe.verdict.allowed(), assumptions(inventory, probe))];
    parts.extend(lookup.map(|lookup| (lookup.verdict.allowed(), Vec::from_iter(domain::doubt(lookup)))));
    if parts.iter().any(|(passes, guesses)| !passes && guesses.is_empty()) {
        return Vec::new();
    }
    parts.into_iter().flat_map(|(_, guesses)| guesses).collect()
}

impl Path {
    fn new(inventory: &Inventory, probe: &Probe<'_>, lookup: Option<&Lookup>) -> Self {
        let Probe { from, names, flow, route, verdict, .. } = probe;
        let [egress, ingress] =
            [Direction::Egress, Direction::Ingress].map(|each| side(inventory, probe, each));
        let [source, destination] = names.clone();
        let (port, families) = (describe::port(flow.port), vec![from.family]);
        let dns = lookup.map(|lookup| Dns::new(inventory, lookup));
        let allowed = verdict.allowed() && dns.as_ref().is_none_or(|dns| dns.allowed);
        let name =
            |node: Endpoint<'_>| node.address().map_or(node.to_string(), |address| address.to_string());
        let sent_to =
            route.first_destination.map(|(node, port)| format!("{} on {}", name(node), describe::port(port)));
        let seen_as = route.last_source.map(name).into_iter().collect();
        Self { source, destination, port, families, allowed, sent_to, seen_as, egress, ingress, dns }
    }

    fn join(&mut self, other: Self) {
        if self.families != other.families {
            self.families = Family::ALL.into();
        }
        self.seen_as.extend(other.seen_as);
    }

    fn is_like(&self, other: &Self) -> bool {
        (&self.source, &self.destination, &self.port, &self.egress, &self.ingress, &self.dns)
            == (&other.source, &other.destination, &other.port, &other.egress, &other.ingress, &other.dns)
            && (&self.sent_to, self.seen_as.is_empty()) == (&other.sent_to, other.seen_as.is_empty())
    }
}
