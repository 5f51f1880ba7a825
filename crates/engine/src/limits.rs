//! What policies may cost on one node: those of one namespace, the cluster-wide ones, and all together.

use policy::Id;

use crate::cost::Cost;

/// A limit with its unit, and how to read that from a cost.
type Limit = (usize, &'static str, fn(Cost) -> usize);

pub(crate) struct Limits<const N: usize>([Limit; N]);

const fn limits([rules, sets, selectors, elements]: [usize; 4]) -> Limits<4> {
    Limits([
        (rules, "rules", |cost| cost.rules),
        (sets, "sets", |cost| cost.sets),
        (selectors, "peer selectors", |cost| cost.selectors),
        (elements, "set elements", |cost| cost.elements),
    ])
}

pub(crate) const NAMESPACE: Limits<4> = limits([50_000, 5_000, 10_000, 500_000]);
const CLUSTER: Limits<4> = limits([100_000, 20_000, 100_000, 1_000_000]);
/// What every commit and every event pays for, so more memory buys no more of it.
pub(crate) const ALL_NAMESPACES: Limits<2> = Limits([
    (8_000, "sets", |cost| cost.kernel_sets),
    (50_000, "requirements of selectors", |cost| cost.requirements),
]);

pub(crate) fn of_scope(policy: &Id) -> &'static Limits<4> {
    if policy.is_cluster_scoped() { &CLUSTER } else { &NAMESPACE }
}

/// The part of the node's budget, or of a limit for all namespaces, that a cost takes.
pub(crate) fn node_share(cost: Cost, budget: usize) -> f64 {
    ALL_NAMESPACES.share(cost).max(cost.bytes() as f64 / budget as f64)
}

impl<const N: usize> Limits<N> {
    /// The first limit that a cost is past, such as `5000 sets`.
    pub fn exceeded_by(&self, cost: Cost) -> Option<String> {
        self.0
            .iter()
            .find(|(limit, _, read)| read(cost) > *limit)
            .map(|(limit, unit, _)| format!("{limit} {unit}"))
    }

    /// The largest part of a limit that a cost takes.
    pub fn share(&self, cost: Cost) -> f64 {
        self.0.iter().map(|(limit, _, read)| read(cost) as f64 / *limit as f64).fold(0.0, f64::max)
    }
}
