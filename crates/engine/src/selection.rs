//! The tiers that apply to a local pod.

use std::sync::Arc;

use policy::{Direction, PerDirection, Pod, Policy, Tier};

use crate::{Profile, Tiers, change::Isolating, members::Peers, policies::Policies, sandboxes::Sandboxes};

/// What applies to the holder of a local address.
pub(crate) enum Selection<'a> {
    /// The cluster-wide policies in the order of evaluation, and the profiles of the NetworkPolicies.
    Exactly(Vec<&'a Arc<Policy>>, Isolating),
    /// Too little is known of the pod or its Namespace, so it is closed in these directions.
    Closed(PerDirection<bool>, Vec<&'a Arc<Policy>>),
}

impl<'a> Selection<'a> {
    pub fn of(
        pod: &Pod,
        isolating: Isolating,
        policies: &'a Policies,
        Peers { pods, matcher, .. }: &Peers,
        sandboxes: &Sandboxes,
    ) -> Self {
        match pods.namespace(&pod.id.namespace) {
            None if policies.len() == 0 => Self::Exactly(Vec::new(), isolating),
            // Its policies may not have been seen either.
            None => Self::Closed(PerDirection::from_fn(|_| true), Vec::new()),
            Some(labels) if pod.is_orphan() => {
                let perhaps = policies.selecting(labels, pod, matcher);
                let is_ahead = policies.len() > 0 && sandboxes.is_ahead(pod);
                let closed = PerDirection::from_fn(|direction| {
                    is_ahead
                        || perhaps.iter().any(|policy| policy.can_deny(direction))
                        || policies.need_to_know(labels, direction.opposite(), matcher)
                });
                Self::Closed(closed, perhaps)
            }
            Some(labels) => Self::Exactly(policies.cluster_wide(labels, pod, matcher), isolating),
        }
    }

    pub fn overridden(&self) -> Vec<Arc<Policy>> {
        let (Self::Exactly(policies, _) | Self::Closed(_, policies)) = self;
        let is_out =
            |policy: &&&Arc<Policy>| matches!(self, Self::Closed(..)) || policy.tier > Tier::Namespace;
        policies.iter().filter(is_out).map(|policy| (*policy).clone()).collect()
    }

    /// `None` if nothing can deny.
    pub fn tiers(&self, direction: Direction) -> Option<Tiers> {
        let can_deny = |policies: &[&Arc<Policy>]| policies.iter().any(|policy| policy.can_deny(direction));
        let (mut policies, isolating) = match self {
            Self::Exactly(policies, isolating) => (policies.clone(), isolating[direction].clone()),
            Self::Closed(closed, _) => (Vec::new(), closed[direction].then(|| Profile::closed(direction))),
        };
        if isolating.is_none() && !can_deny(&policies) {
            return None;
        }
        policies.retain(|policy| policy.rules[direction].is_some());
        let (admin, baseline) =
            policies.split_at(policies.partition_point(|policy| policy.tier < Tier::Namespace));
        let baseline = if isolating.is_none() && can_deny(baseline) { baseline } else { &[] };
        let profile = |policy: &&Arc<Policy>| Profile::new(direction, vec![policy.id.clone()]);
        Some(Tiers {
            admin: admin.iter().map(profile).collect(),
            isolating,
            baseline: baseline.iter().map(profile).collect(),
        })
    }
}
