//! Why one connection is allowed or denied, and what would allow it.

mod address;
mod cases;
mod domain;
mod findings;
mod nearest_miss;
mod path;
mod side;

use std::borrow::Cow;

use cases::cases;
pub use domain::Dns;
use findings::Findings;
pub use findings::Verdict;
use itertools::{Itertools, chain};
pub use path::Path;
use policy::{Cluster, Policy, parse_address};
use serde::{Serialize, Serializer};
pub use side::{Cause, Side};

use crate::{
    cluster_names::SYSTEM,
    dns::{Servers, with_system},
    draft::manifest,
    endpoints::{
        Destination, Endpoint, NoAnswer, PortSpec, Resolved, Resolver, looks_like_domain_name, misspelling,
        with_ports,
    },
    inventory::Gap,
    pod_classes::PodClasses,
};

const BEHIND_NAT: &str = "if the node's external address is behind NAT, the connection goes through a pod of ServiceLB, and otherwise it does not";

#[derive(Serialize)]
pub struct Explanation<'a> {
    pub verdict: Verdict,
    /// One for each different way in which the pods at the two ends are treated.
    pub paths: Vec<Path>,
    pub notes: Vec<String>,
    /// The verdict rests on something that is not known, such as where a pod will be. A note says how.
    #[serde(rename = "guess")]
    pub is_guess: bool,
    pub unknown: Vec<&'a Gap>,
    pub fix: Fix<'a>,
}

/// Policies to add. With them every path is allowed, and nothing else is denied that was not.
pub struct Fix<'a> {
    pub policies: Vec<Policy>,
    pub cluster_policy_version: &'a str,
}

impl Serialize for Fix<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .collect_seq(self.policies.iter().map(|policy| manifest(policy, self.cluster_policy_version)))
    }
}

/// Answers questions about one inventory.
pub struct Explainer<'a> {
    resolver: Resolver<'a>,
    servers: Servers<'a>,
    with_system: Cow<'a, Cluster>,
}

impl<'a> Explainer<'a> {
    /// `namespace` is that of names that have none.
    pub fn new(classes: &'a PodClasses<'a>, namespace: &'a str) -> Self {
        let (servers, with_system) = (Servers::new(classes), with_system(classes.cluster));
        Self { resolver: Resolver::new(classes, namespace), servers, with_system }
    }

    pub fn explain(
        &mut self,
        source: &str,
        destination: &str,
        port: Option<&PortSpec>,
    ) -> Result<Explanation<'a>, NoAnswer> {
        let Self { resolver, servers, with_system } = self;
        let Resolver { classes, inventory, .. } = *resolver;
        resolver.gaps.clear();
        resolver.guesses.clear();
        let absent = [resolver.absent_pod(source)?, resolver.absent_pod(destination)?];
        let sources = match &absent[0] {
            Some(pod) => resolver.assumed(pod),
            None => sources(resolver, source)?,
        };
        let is_name = resolver.is_domain_name(destination);
        resolver.notes.clear();
        resolver.notes.extend(absent.iter().flatten().map(|pod| {
            format!(
                "no pod of the input matches {}, so this is about one with these labels alone",
                pod.id.id()
            )
        }));
        resolver
            .guesses
            .extend(absent.iter().flatten().filter_map(|pod| misspelling(inventory, &pod.pods[0].pod)));
        let name = is_name.then(|| resolver.domain_name(destination)).transpose()?;
        let outside = sources.iter().filter(|source| source.home().is_none()).find_map(Endpoint::address);
        let first = match (&name, &absent[1]) {
            (Some(name), _) => Destination::direct(resolver.behind(name, port)?),
            (_, Some(pod)) => with_ports(resolver.assumed(pod), port)?,
            _ => resolver.destination(destination, port, outside)?,
        };
        let service_lb = resolver.service_lb_pod(&first, port).filter(|_| outside.is_some());
        let behind_nat =
            service_lb.as_ref().zip(port).and_then(|(pod, port)| resolver.behind_nat(pod, &first, port));

        let (mut findings, mut verdicts) = (Findings::new(inventory, servers, with_system), Vec::new());
        let by_name = !is_name && parse_address(destination.trim_matches(['[', ']'])).is_err();
        findings.drafts_dns = by_name && looks_like_domain_name(destination);
        for way in chain([&first], &behind_nat) {
            let cases = cases(classes, sources.clone(), way);
            if cases.is_empty() && behind_nat.is_none() {
                return Err(no_way(&sources, way, [source, destination]));
            }
            let mut verdict =
                findings.add(&cases, by_name && way.targets.iter().any(|(to, _)| to.member.is_some()));
            if let Some(onward) = resolver.past_service_lb(way)? {
                let pods = cases.iter().flatten().map(|probe| probe.to).collect();
                verdict = verdict.min(findings.add(&self::cases(classes, pods, &onward), false));
            }
            verdicts.push(verdict);
        }

        let Findings { paths, mut drafter, mut notes, mut guesses, namespaces, needs_dns, .. } = findings;
        let mut unknown = classes.deciding_gaps(namespaces.iter().copied());
        unknown.extend(namespaces.iter().find_map(|namespace| inventory.gap("Pod", Some(namespace))));
        unknown.extend(inventory.gap("NetworkPolicy", Some(SYSTEM)).filter(|_| needs_dns));
        unknown.append(&mut resolver.gaps);
        unknown.sort_by_key(|gap| gap.kind);
        unknown.dedup();
        let verdict = match verdicts.into_iter().all_equal_value() {
            _ if !unknown.is_empty() => Verdict::Unknown,
            Ok(verdict) => {
                notes.extend(behind_nat.as_ref().map(|_| BEHIND_NAT.into()));
                verdict
            }
            Err(_) => {
                guesses.push(BEHIND_NAT.into());
                Verdict::Partly
            }
        };
        if verdict != Verdict::Allowed
            && inventory.daemon_sets.is_empty()
            && inventory.gap("DaemonSet", None).is_some()
        {
            notes.push("the agent's DaemonSet was not read, so only the flags of this command count".into());
        }
        let mut policies = drafter.policies();
        policies.retain(|_| verdict != Verdict::Unknown && !drafter.is_incomplete);
        guesses.append(&mut resolver.guesses);
        let is_guess = !guesses.is_empty();
        let notes = chain![resolver.notes.drain(..), notes, guesses, drafter.notes()].unique().collect();
        let fix = Fix { policies, cluster_policy_version: inventory.cluster_policy_version() };
        Ok(Explanation { verdict, paths, fix, notes, is_guess, unknown })
    }
}

fn sources<'a>(resolver: &mut Resolver<'a>, source: &str) -> Result<Vec<Endpoint<'a>>, NoAnswer> {
    if resolver.is_domain_name(source) {
        let message = format!(
            "there is no node, workload or pod {source:?}, and a domain name cannot be a source: give its address"
        );
        return Err(NoAnswer(message));
    }
    match resolver.find(source)? {
        Resolved::Endpoints(endpoints) => Ok(endpoints),
        Resolved::Service(id, _) => {
            Err(NoAnswer(format!("{id} is a Service, which opens no connection: give a workload")))
        }
    }
}

fn no_way(sources: &[Endpoint<'_>], way: &Destination<'_>, [source, destination]: [&str; 2]) -> NoAnswer {
    NoAnswer(match sources.iter().any(|from| way.targets.iter().any(|(to, _)| to.family == from.family)) {
        true => format!(
            "the Service's traffic policy is Local, and the node that {source} gets to has no backend of it"
        ),
        false => format!("{source} and {destination} have no address family in common"),
    })
}
