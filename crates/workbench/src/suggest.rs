//! Policies that allow the flows that were seen.

use std::{collections::HashSet, net::IpAddr, sync::Arc};

use itertools::iproduct;
use policy::{Decision, Direction, DomainPattern, Policy, Protocol};
use serde::Deserialize;

use crate::{
    addressing::Family,
    dns::{Servers, Terms, with_system},
    draft::Drafter,
    endpoints::{Endpoint, NoAnswer, PortSpec, Resolved, Resolver},
    inventory::PortName,
    pod_classes::PodClasses,
    ports::FlowPort,
};

pub struct ObservedFlow {
    pub source: ObservedEndpoint,
    pub destination: ObservedEndpoint,
    pub port: (Protocol, u16),
    /// The end that recorded it.
    pub direction: Direction,
}

#[derive(Deserialize)]
#[serde(expecting = "an endpoint with an `address`")]
pub struct ObservedEndpoint {
    pub address: IpAddr,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    /// Such as `Deployment/web`.
    pub workload: Option<String>,
    /// The name for which the source was given a destination's address. A wildcard is some name under it.
    pub name: Option<String>,
}

/// What is needed of a flow's record.
#[derive(Deserialize)]
#[serde(expecting = "a flow, as `podfence flows -o json` prints it")]
pub struct FlowRecord {
    direction: String,
    source: ObservedEndpoint,
    destination: ObservedEndpoint,
    protocol: String,
    port: Option<u16>,
    cause: Option<String>,
}

impl FlowRecord {
    /// The flow, or why no policy can allow it.
    pub fn into_flow(self) -> Result<ObservedFlow, String> {
        if let Some(cause @ ("forged" | "multicast" | "link-local" | "unclaimed")) = self.cause.as_deref() {
            return Err(format!("no policy allows a packet that is denied as {cause}"));
        }
        let port = self.protocol.parse().ok().zip(self.port.filter(|port| *port > 0));
        let direction = Direction::ALL.into_iter().find(|direction| direction.to_string() == self.direction);

        let no_port = || format!("only a rule that opens every port allows this {} packet", self.protocol);
        let port = port.ok_or_else(no_port)?;
        let direction = direction.ok_or_else(|| format!("{:?} is not a direction", self.direction))?;
        Ok(ObservedFlow { source: self.source, destination: self.destination, port, direction })
    }
}

pub struct Suggestion {
    pub policies: Vec<Policy>,
    pub cluster_policy_version: String,
    pub notes: Vec<String>,
    /// The index of each flow that they do not allow, and why.
    pub skipped: Vec<(usize, String)>,
}

/// An end that only audited policies deny gets an audited policy, since an enforced one would isolate it for real.
pub fn suggest<'a>(classes: &'a PodClasses<'a>, observations: &[ObservedFlow]) -> Suggestion {
    let (mut resolver, mut skipped) = (Resolver::new(classes, ""), Vec::new());
    let (mut flows, mut known) = (Vec::new(), HashSet::new());
    let names = Vec::from_iter(observations.iter().map(|observed| {
        observed.destination.name.as_ref()?.parse::<DomainPattern>().ok().map(|pattern| pattern.any_name())
    }));
    for (index, (observed, name)) in observations.iter().zip(&names).enumerate() {
        let sources = find(&mut resolver, &observed.source);
        let found = sources.and_then(|from| Ok((from, find(&mut resolver, &observed.destination)?)));
        let (sources, destinations) =
            found.map_err(|cause| skipped.push((index, cause.to_string()))).unwrap_or_default();
        for (from, mut to) in iproduct!(sources, destinations) {
            // A selector outlasts the pod's address, and the answer that gave it.
            if to.flow_end.pod.is_none() {
                to.flow_end.names = name.as_slice();
            }
            let key = ([from.key(), to.key()], to.flow_end.names);
            let flow = from.flow(&to, Some(observed.port));
            if known.insert((key, observed.port, observed.direction, flow.to_itself)) {
                flows.push((index, from, to, flow, Some(observed.direction)));
                if observed.direction == Direction::Egress {
                    let onward = past_node(&mut resolver, from, to, observed.port).into_iter();
                    flows
                        .extend(onward.map(|(from, to, port)| (index, from, to, from.flow(&to, port), None)));
                }
            }
        }
    }

    let servers = Servers::new(classes);
    let mut drafter = Drafter::new(classes.inventory);
    for (_, from, to, flow, direction) in &flows {
        let Some(direction) = direction else { continue };
        let decide = |audited| classes.cluster.evaluate_resolved(flow, audited);
        if [false, true].map(decide).iter().all(|verdict| verdict[*direction] == Decision::Open) {
            drafter.allow(*direction, [from, to], flow, &Decision::Open, false);
        }
    }
    // A new policy may isolate the far end of another flow. Each round but the last adds a port, so they end.
    let mut audited = false;
    let cluster = loop {
        let mut cluster = with_system(classes.cluster).into_owned();
        let drafts = drafter.policies().into_iter();
        cluster.policies.extend(drafts.map(|policy| (policy.id.clone(), Arc::new(policy))));
        let mut has_grown = false;
        for (_, from, to, flow, _) in &flows {
            let verdict = cluster.evaluate_resolved(flow, audited);
            for direction in Direction::ALL.into_iter().filter(|each| !verdict[*each].passes()) {
                has_grown |= drafter.allow(direction, [from, to], flow, &verdict[direction], audited);
            }
        }
        // A domain rule opens nothing for a pod that cannot ask.
        let mut asked = HashSet::new();
        for (_, from, _, flow, _) in flows.iter().filter(|(.., flow, _)| !flow.destination.names.is_empty()) {
            let terms = Terms::of(&cluster, &classes.inventory.agent, flow, audited);
            if let Some(client) = from.member.filter(|_| terms.needs_trust && asked.insert(from.key()))
                && servers.look_up(client, terms).is_some_and(|lookup| !lookup.verdict.allowed())
            {
                has_grown |= servers.allow(&mut drafter, client, terms);
            }
        }
        if !has_grown && std::mem::replace(&mut audited, true) {
            break cluster;
        }
    };
    let denied = flows.iter().filter(|(.., flow, _)| {
        [false, true].iter().any(|audited| !cluster.evaluate_resolved(flow, *audited).allowed())
    });
    skipped.extend(denied.map(|(index, ..)| (*index, "no policy that could be added allows it".into())));
    skipped.sort();
    skipped.dedup();
    let cluster_policy_version = classes.inventory.cluster_policy_version().into();
    Suggestion { policies: drafter.policies(), cluster_policy_version, notes: drafter.notes(), skipped }
}

/// What the backends' nodes see of a connection to another node's node port or host port.
fn past_node<'a>(
    resolver: &mut Resolver<'a>,
    from: Endpoint<'a>,
    to: Endpoint<'a>,
    (protocol, number): (Protocol, u16),
) -> Vec<(Endpoint<'a>, Endpoint<'a>, FlowPort)> {
    let spec = PortSpec::Port(Some(protocol), PortName::Number(number));
    let is_node = to.node.is_some() && to.member.is_none();
    let Some(Ok(destination)) = is_node.then(|| resolver.at_hosts(vec![to], Some(&spec), None)) else {
        return Vec::new();
    };
    let ways = destination
        .ways(resolver.inventory, &from)
        .filter(|(.., (_, route))| route.first_destination.is_some());
    ways.filter_map(|(backend, port, (_, route))| Some((route.last_source?, *backend, port))).collect()
}

/// A pod that has gone is known by its workload. Its address may be another's by now.
fn find<'a>(resolver: &mut Resolver<'a>, end: &ObservedEndpoint) -> Result<Vec<Endpoint<'a>>, NoAnswer> {
    let family = Family::of(end.address);
    let mut endpoints = match &end.namespace {
        None => Vec::from_iter(resolver.at(end.address)),
        Some(namespace) => {
            let pod = resolver.named(namespace, Some("Pod"), end.pod.as_deref().unwrap_or_default());
            let owner = end.workload.as_deref().and_then(|workload| workload.split_once('/'));
            let named = pod.or_else(|error| {
                let (kind, name) = owner.ok_or(error)?;
                // A CronJob names each Job for itself and the time.
                let schedule =
                    name.rsplit_once('-').filter(|(_, time)| kind == "Job" && time.parse::<u64>().is_ok());
                resolver
                    .named(namespace, Some(kind), name)
                    .or_else(|error| resolver.named(namespace, Some("CronJob"), schedule.ok_or(error)?.0))
            });
            if let Resolved::Endpoints(endpoints) = named? { endpoints } else { Vec::new() }
        }
    };
    let mut known = HashSet::new();
    endpoints.retain(|endpoint| endpoint.family == family && known.insert(endpoint.key()));
    if endpoints.is_empty() {
        return Err(NoAnswer(format!("an end has no {family} address here")));
    }
    Ok(endpoints)
}
