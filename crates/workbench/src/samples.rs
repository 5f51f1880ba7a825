//! Stands in for an address that is not known, by one from each interval that rules can tell apart.

use std::net::IpAddr;

use itertools::Itertools;
use policy::{AddressSet, Cluster, Decision, Direction, Location, ResolvedFlow, Rule, step};

use crate::addressing::{Family, edges};

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    /// One of the likely addresses, if its interval has any.
    pub address: IpAddr,
    /// How many of those the interval has.
    pub likely: u128,
}

/// One for each interval into which `boundaries` cut a family.
pub(crate) fn samples(
    boundaries: impl Iterator<Item = IpAddr>,
    family: Family,
    likely: &AddressSet,
) -> Vec<Sample> {
    let (whole, ranges) = (family.everywhere()[0], likely.ranges());
    let firsts = boundaries.filter(|first| Family::of(*first) == family).chain([whole.network()]);
    let firsts = Vec::from_iter(firsts.sorted_unstable().dedup());
    let lasts = firsts[1..].iter().filter_map(|next| step(*next, -1)).chain([whole.broadcast()]);
    let sample = |(&first, last): (&IpAddr, IpAddr)| {
        let rest = ranges[ranges.partition_point(|(_, end)| *end < first)..].iter();
        let shared = rest.take_while(|(start, _)| *start <= last);
        let mut shared = shared.map(|(start, end)| (first.max(*start), last.min(*end)));
        let sizes = shared.clone().map(|(start, end)| (bits(end) - bits(start)).saturating_add(1));
        let likely = sizes.fold(0, u128::saturating_add);
        Sample { address: shared.next().map_or(first, |(start, _)| start), likely }
    };
    firsts.iter().zip(lasts).map(sample).collect()
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// The flow with an address for the end that `direction` names as a peer.
pub(crate) fn placed<'a>(flow: &ResolvedFlow<'a>, direction: Direction, address: IpAddr) -> ResolvedFlow<'a> {
    let mut flow = *flow;
    direction.pick(&mut flow.destination, &mut flow.source).at = Location::Address(address);
    flow
}

/// What one end decides, wherever in a family the other may be.
pub(crate) fn decisions(
    cluster: &Cluster,
    flow: &ResolvedFlow<'_>,
    direction: Direction,
    with_audited: bool,
    (family, likely): (Family, &AddressSet),
) -> Vec<(Sample, Decision)> {
    let pod = flow.subject(direction).pod;
    let policies = pod.into_iter().flat_map(|pod| cluster.policies_of(pod, direction, with_audited));
    let rules = policies.flat_map(|policy| policy.rules[direction].iter().flatten());
    let blocks = rules.filter(|rule| flow.has_port_of(rule)).flat_map(Rule::blocks);
    let nets = blocks.flat_map(|block| block.except.iter().chain([&block.cidr]));
    let boundaries = nets.flat_map(|net| edges((net.network(), net.broadcast())));
    let decide = |sample: Sample| {
        let verdict = cluster.evaluate_resolved(&placed(flow, direction, sample.address), with_audited);
        (sample, verdict[direction].clone())
    };
    samples(boundaries, family, likely).into_iter().map(decide).collect()
}
