//! Collects the paths, the notes and the fix of the cases that make up an answer.

use policy::{Cluster, Direction, Name};
use serde::Serialize;

use super::{
    cases::Probe,
    domain,
    path::Path,
    side::{assumptions, failing_closed, if_audited},
};
use crate::{
    dns::{Lookup, PORT, Servers, Terms},
    draft::Drafter,
    inventory::Inventory,
};

const TWO_PODS: &str = "this is about two of the workload's pods: no NetworkPolicy keeps a pod from itself";
const USUAL_DNS: &str = "the input has no pod with k8s-app=kube-dns in kube-system, so one is assumed";

/// Of the first three, the lesser is that of two connections in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Denied,
    /// For some pods, through some nodes, or in one address family.
    Partly,
    Allowed,
    Unknown,
}

pub(super) struct Findings<'a> {
    inventory: &'a Inventory,
    servers: &'a Servers<'a>,
    /// With the namespace of the servers.
    cluster: &'a Cluster,
    pub paths: Vec<Path>,
    pub drafter: Drafter<'a>,
    pub notes: Vec<String>,
    pub guesses: Vec<String>,
    /// Those of the pods at the ends.
    pub namespaces: Vec<&'a Name>,
    /// The verdict rests on whether a pod can ask the cluster's DNS.
    pub needs_dns: bool,
    /// The destination was given by its name in DNS, so a fix must let the pod look that up.
    pub drafts_dns: bool,
}

impl<'a> Findings<'a> {
    pub fn new(inventory: &'a Inventory, servers: &'a Servers<'a>, cluster: &'a Cluster) -> Self {
        let (paths, notes, guesses, namespaces, needs_dns) = Default::default();
        let drafter = Drafter::new(inventory);
        Self {
            inventory,
            servers,
            cluster,
            paths,
            drafter,
            notes,
            guesses,
            namespaces,
            needs_dns,
            drafts_dns: false,
        }
    }

    /// `by_name` is for a client that probably looks its destination up.
    pub fn add(&mut self, cases: &[Vec<Probe<'a>>], by_name: bool) -> Verdict {
        let (mut allowed_cases, mut any_passes) = (0, false);
        for case in cases {
            let is_allowed = case[0].verdict.allowed();
            for (index, probe) in case.iter().enumerate() {
                self.note(probe, by_name);
                if !is_allowed {
                    self.draft(probe);
                }
                let lookup = self.look_up(probe, index == 0 || !is_allowed);
                self.guesses.extend(guesses_of(self.inventory, probe, lookup.as_ref()));
                let path = Path::new(self.inventory, probe, lookup.as_ref());
                allowed_cases += usize::from(index == 0 && path.allowed);
                any_passes |= path.allowed;
                match self.paths.iter_mut().find(|known| known.is_like(&path)) {
                    Some(known) => known.join(path),
                    None => self.paths.push(path),
                }
            }
        }
        match allowed_cases == cases.len() {
            _ if !any_passes => Verdict::Denied,
            true => Verdict::Allowed,
            false => Verdict::Partly,
        }
    }

    fn note(&mut self, probe: &Probe<'a>, by_name: bool) {
        let (Probe { from, to, flow, verdict, .. }, inventory) = (probe, self.inventory);
        self.namespaces
            .extend([from.member, to.member].iter().flatten().map(|member| &member.workload.id.namespace));
        self.notes.extend_from_slice(&probe.assumed.notes);
        self.notes.extend(domain::unused_rules(inventory, probe));
        for direction in Direction::ALL {
            self.notes.extend(failing_closed(&inventory.cluster, probe, direction));
            self.notes.extend(if_audited(inventory, probe, direction));
        }
        let is_one_workload =
            from.member.zip(to.member).is_some_and(|(from, to)| from.workload.id == to.workload.id);
        if !verdict.allowed() && !flow.to_itself && is_one_workload {
            self.notes.push(TWO_PODS.into());
        }
        if let Some((client, name)) = from.member.zip(flow.destination.names.first())
            && domain::has_alias(client, name)
        {
            self.guesses.push(format!(
                "{name} is in the pod's hostAliases, so no domain rule opens it: ask for its address"
            ));
            self.drafter.is_incomplete = true;
        }
        let is_query = flow.port.is_some_and(|(_, port)| port == PORT);
        if let Some(client) =
            from.member.filter(|_| by_name && (verdict.allowed() || self.drafts_dns) && !is_query)
        {
            let terms = Terms {
                cluster: self.cluster,
                agent: &inventory.agent,
                with_audited: false,
                needs_trust: false,
            };
            let denial = self.servers.look_up(client, terms).and_then(|lookup| lookup.denial(inventory));
            if denial.is_some() && !verdict.allowed() && !self.servers.are_bypassed_by(client) {
                self.servers.allow(&mut self.drafter, client, terms);
            }
            self.notes.extend(denial.map(|(direction, by)| {
                let by = by.map(|by| format!(" by {by}")).unwrap_or_default();
                format!("{} cannot reach DNS, so it can connect only by address: UDP/53 is denied on {direction}{by}", probe.names[0])
            }));
        }
    }

    fn draft(&mut self, probe: &Probe<'a>) {
        for direction in Direction::ALL.into_iter().filter(|each| !probe.verdict[*each].passes()) {
            let (flow, decision) = (&probe.seen[direction], &probe.verdict[direction]);
            self.drafter.allow(direction, probe.ends(direction), flow, decision, false);
        }
    }

    /// For a pod that connects to a domain name.
    fn look_up(&mut self, probe: &Probe<'a>, is_drafted: bool) -> Option<Lookup> {
        let client = domain::client(probe)?;
        let terms = Terms::of(self.cluster, &self.inventory.agent, &probe.flow, false);
        let lookup = self.servers.look_up(client, terms)?;
        if lookup.is_untrusted || !lookup.verdict.allowed() && self.servers.are_bypassed_by(client) {
            self.drafter.is_incomplete = true;
        } else if !lookup.verdict.allowed() && is_drafted {
            self.servers.allow(&mut self.drafter, client, terms);
        }
        self.notes.extend(lookup.is_assumed.then(|| USUAL_DNS.into()));
        self.needs_dns |= probe.verdict.allowed();
        Some(lookup)
    }
}

/// A connection to a name needs both the lookup and the flow, so it is no guess if either is sure to fail.
fn guesses_of(inventory: &Inventory, probe: &Probe<'_>, lookup: Option<&Lookup>) -> Vec<String> {
    let mut parts = vec![(probe.verdict.allowed(), assumptions(inventory, probe))];
    parts.extend(lookup.map(|lookup| {
        (lookup.verdict.allowed() && !lookup.is_untrusted, Vec::from_iter(domain::doubt(lookup)))
    }));
    if parts.iter().any(|(passes, guesses)| !passes && guesses.is_empty()) {
        return Vec::new();
    }
    parts.into_iter().flat_map(|(_, guesses)| guesses).collect()
}
