//! Divides an end of a connection into its cases.

use ipnet::IpNet;
use policy::{Direction, Location};

use super::{Selectors, case::Case};
use crate::{
    addressing::Family,
    clauses::{Condition, End},
    reach::ConnectionPeer,
};

impl<'a> Selectors<'a> {
    /// Those of the end whose policies decide `direction`.
    pub(super) fn cases(&self, peer: &ConnectionPeer<'a>, direction: Direction) -> Vec<Case<'a>> {
        let (classes, end) = (self.matrix.classes, End::subject(direction));
        let (addressing, mut variables) = (classes.addressing, self.variables.borrow_mut());
        let range = |net: &IpNet| (net.network(), net.broadcast());
        // What it is and where, before the families are told apart.
        let parts: Vec<(Condition, Vec<_>, _)> = match peer {
            ConnectionPeer::Workload(id) => {
                let own = classes
                    .inventory
                    .index_of(id)
                    .into_iter()
                    .flat_map(|index| &classes.by_workload[index].by_family);
                let part = |class: &usize| {
                    let flow_end = classes[*class].flow_end;
                    let what = match flow_end.pod {
                        Some(pod) => variables.pod(end, pod),
                        None => variables.is_outside(end),
                    };
                    let ranges = match flow_end.at {
                        Location::Address(address) => vec![(address, address)],
                        Location::Within(ranges) => ranges.iter().map(range).collect(),
                    };
                    (what, ranges, flow_end.pod)
                };
                own.flatten().map(part).collect()
            }
            ConnectionPeer::Pods(selector) => {
                let each = variables.pods(end, selector, 0).into_iter();
                each.map(|what| (what, addressing.pod_ranges().collect(), None)).collect()
            }
            ConnectionPeer::Nodes(selector) => {
                let everywhere = Family::ALL.map(|family| range(&family.everywhere()[0]));
                vec![(variables.nodes(selector), everywhere.into(), None)]
            }
            ConnectionPeer::Ranges { cidrs } => {
                vec![(variables.is_outside(end), cidrs.iter().map(range).collect(), None)]
            }
            ConnectionPeer::Domain { .. } => {
                vec![(variables.is_outside(end), addressing.public.ranges().into(), None)]
            }
        };
        let pattern = if let ConnectionPeer::Domain { pattern } = peer { Some(*pattern) } else { None };
        let always =
            variables.exists(end).and(&direction.pick(Condition::default(), variables.looked_up(pattern)));
        let mut cases = Vec::new();
        for (what, ranges, pod) in parts {
            for family in Family::ALL.into_iter().filter(|family| addressing.includes(*family)) {
                let at = variables
                    .at(end, ranges.iter().copied().filter(|(first, _)| Family::of(*first) == family));
                let any = what.and(&always).and(&at);
                if !any.is_possible() {
                    continue;
                }
                let mut plain = variables.with_fewest_labels(end, &any);
                // As for a workload, a name that is allowed only at private addresses is listed too.
                if pattern.is_some() {
                    plain = plain.with(&variables.at(end, family.everywhere().iter().map(range)));
                }
                let clauses = match pod.is_some() || matches!(peer, ConnectionPeer::Pods(_)) {
                    true => {
                        self.by_namespace[direction].near(&self.clauses[direction], peer.namespace(), &any)
                    }
                    false => Vec::new(),
                };
                let is_on_host = pod.is_none() && matches!(peer, ConnectionPeer::Workload(_));
                cases.push(Case { family, any, plain, pod, is_on_host, clauses });
            }
        }
        cases
    }
}
