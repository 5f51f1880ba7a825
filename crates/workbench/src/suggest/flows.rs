//! Finds the ends of recorded flows in the input, and leaves out those that no rule should be made of.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use itertools::iproduct;
use policy::{Direction, DomainName, PerDirection, Protocol, ResolvedFlow};

use super::record::{ObservedEndpoint, ObservedFlow};
use crate::{
    addressing::Family,
    dns,
    endpoints::{Endpoint, NoAnswer, PortSpec, Resolved, Resolver},
    inventory::{Inventory, PortName},
    ports::FlowPort,
};

/// A client may choose any port from here on.
const FIRST_CLIENT_PORT: u16 = 1024;

pub(super) struct Needed<'a> {
    /// That of its record.
    pub index: usize,
    pub from: Endpoint<'a>,
    pub to: Endpoint<'a>,
    pub flow: ResolvedFlow<'a>,
    /// The end that recorded it, if one did.
    pub direction: Option<Direction>,
    pub is_audited: bool,
}

/// With the index of each record that is left out, and why. `names` has the domain name of each.
pub(super) fn needed<'a>(
    resolver: &mut Resolver<'a>,
    observations: &[ObservedFlow],
    names: &'a [Option<DomainName>],
) -> (Vec<Needed<'a>>, Vec<(usize, String)>) {
    let (mut flows, mut skipped, mut known) = (Vec::new(), Vec::new(), HashSet::new());
    // A new pod's own node knows its address before any other does.
    let key = |each: &ObservedFlow| (each.source.address, each.destination.address, each.port);
    let by_own_node = |direction: Direction| {
        let records = observations.iter().filter(|each| each.direction == direction);
        HashMap::<_, _>::from_iter(
            records.map(|each| (key(each), direction.pick(&each.source, &each.destination))),
        )
    };
    let own = PerDirection::from_fn(by_own_node);
    let named = HashSet::<_>::from_iter(
        observations.iter().zip(names).filter(|(_, name)| name.is_some()).map(|(each, _)| key(each)),
    );
    for (index, (observed, name)) in observations.iter().zip(names).enumerate() {
        // A connection from before the lookups were followed.
        if name.is_none() && named.contains(&key(observed)) {
            continue;
        }
        let [source, destination] = Direction::ALL.map(|direction| {
            let end = direction.pick(&observed.source, &observed.destination);
            own[direction].get(&key(observed)).copied().filter(|_| end.namespace.is_none()).unwrap_or(end)
        });
        let found = find(resolver, source).and_then(|from| Ok((from, find(resolver, destination)?)));
        let (sources, destinations) =
            found.map_err(|cause| skipped.push((index, cause.to_string()))).unwrap_or_default();
        for (from, mut to) in iproduct!(sources, destinations) {
            if observed.may_be_reply && may_be_a_clients(&to, observed.port) {
                skipped.push((index, "it opened no connection, and its port may be a client's".into()));
                continue;
            }
            // A selector outlasts the pod's address, and the answer that gave it.
            if to.flow_end.pod.is_none() {
                to.flow_end.names = name.as_slice();
            }
            // To try a connection under an audit must not open what is enforced at its other end.
            let enforced =
                resolver.classes.cluster.evaluate_resolved(&from.flow(&to, Some(observed.port)), false);
            if observed.is_audited
                && enforced[observed.direction].passes()
                && !enforced.allowed()
                && !resolver.inventory.agent.audit
            {
                skipped.push((
                    index,
                    "it was only audited at one end, and a policy of the other denies it already".into(),
                ));
                continue;
            }
            for port in with_both_protocols(observed.port) {
                let flow = from.flow(&to, Some(port));
                let key =
                    ([from.key(), to.key()], to.flow_end.names, port, observed.direction, flow.to_itself);
                if !known.insert(key) {
                    continue;
                }
                flows.push(Needed {
                    index,
                    from,
                    to,
                    flow,
                    is_audited: observed.is_audited,
                    direction: Some(observed.direction),
                });
                if observed.direction == Direction::Egress {
                    let onward = past_node(resolver, from, to, port).into_iter();
                    flows.extend(onward.map(|(from, to, port)| Needed {
                        index,
                        from,
                        to,
                        flow: from.flow(&to, port),
                        is_audited: observed.is_audited,
                        direction: None,
                    }));
                }
            }
        }
    }
    (flows, skipped)
}

fn may_be_a_clients(to: &Endpoint<'_>, port @ (_, number): (Protocol, u16)) -> bool {
    number >= FIRST_CLIENT_PORT && to.member.is_none_or(|member| !member.instance.declared.contains(&port))
}

/// A long answer of DNS is asked for again over TCP.
fn with_both_protocols(port: (Protocol, u16)) -> Vec<(Protocol, u16)> {
    match port {
        (Protocol::Udp | Protocol::Tcp, dns::PORT) => {
            vec![(Protocol::Udp, dns::PORT), (Protocol::Tcp, dns::PORT)]
        }
        _ => vec![port],
    }
}

/// The first address of the pod range that has this one.
fn pod_range(inventory: &Inventory, address: IpAddr) -> Option<IpAddr> {
    let mut ranges = inventory.cluster.nodes.values().flat_map(|node| &node.pod_ranges);
    ranges.find(|range| range.contains(&address)).map(|range| range.network())
}

/// flannel gives its tunnel the first address of a node's pod range.
pub(super) fn is_tunnel(inventory: &Inventory, end: &Endpoint<'_>) -> bool {
    end.member.is_none()
        && end.address().is_some_and(|address| pod_range(inventory, address) == Some(address))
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
        None => {
            let found = resolver.at(end.address);
            // Whichever pod has the address now need not be the one that had it.
            let is_pods = |each: &Endpoint<'_>| {
                let is_unclaimed = each.home().is_none() && !is_tunnel(resolver.inventory, each);
                each.member.is_some() || is_unclaimed && pod_range(resolver.inventory, end.address).is_some()
            };
            if found.as_ref().is_some_and(is_pods) {
                return Err(NoAnswer("an end is a pod that the record does not name".into()));
            }
            Vec::from_iter(found)
        }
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
