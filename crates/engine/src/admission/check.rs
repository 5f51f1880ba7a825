//! Which policies fit.
//!
//! Within a namespace the smallest policies are admitted first, and one that does not fit fails closed. The node
//! then admits the cluster-wide policies, and after them always the next policy of the namespace that has the least.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use policy::Id;
use rustc_hash::FxHashSet;

use crate::{
    GroupId,
    cost::Cost,
    demands::{Demand, Demands},
    groups::Groups,
    limits::{ALL_NAMESPACES, NAMESPACE, node_share, of_scope},
};

/// The policies that cannot be enforced, and what the others need.
#[derive(Default)]
pub(super) struct Outcome {
    /// Each with the reason.
    pub past_a_limit: BTreeMap<Id, String>,
    pub past_the_budget: BTreeMap<Id, String>,
    /// Those that fit as far as is known. Some of their groups are still to be counted.
    pub uncounted: BTreeSet<Id>,
    /// The groups of all that fit.
    pub groups: FxHashSet<GroupId>,
    pub used: Cost,
}

pub(super) struct LimitCheck<'a> {
    pub demands: &'a Demands,
    pub groups: &'a Groups,
    /// The bytes that all policies together may take.
    pub budget: usize,
}

/// What a namespace or the node has admitted so far.
#[derive(Default)]
struct Account {
    cost: Cost,
    /// The groups that are paid for, and whether their sets are too.
    paid: FxHashSet<(GroupId, bool)>,
}

impl LimitCheck<'_> {
    /// The cost of all demands, if that is so little that each must fit.
    pub fn all_fit(&self) -> Option<Cost> {
        let total = self.demands.total + self.groups.total;
        (NAMESPACE.share(total) <= 1.0 && node_share(total, self.budget) <= 1.0).then_some(total)
    }

    /// A policy that is failing closed takes nothing from the others before it has been counted.
    pub fn admit(&self, is_suspended: impl Fn(&Id) -> bool) -> Outcome {
        let (mut outcome, mut queue) = (Outcome::default(), Vec::new());
        for (_, demands) in &self.demands.by_policy.iter().chunk_by(|(id, _)| &id.namespace) {
            let mut account = Account::default();
            for (id, demand) in demands.sorted_by_key(|(id, demand)| (demand.size, *id)) {
                let (cost, paid) = self.added(id, demand, &account, false);
                if let Some(limit) = of_scope(id).exceeded_by(account.cost + cost) {
                    let payer =
                        if id.is_cluster_scoped() { "the cluster-wide policies" } else { "its namespace" };
                    let reason = format!("with it, {payer} would need more than {limit} on this node");
                    outcome.past_a_limit.insert(id.clone(), reason);
                    continue;
                }
                let is_counted = demand.groups.iter().all(|group| self.groups.is_tracked(*group));
                let share =
                    if id.is_cluster_scoped() { 0.0 } else { node_share(account.cost + cost, self.budget) };
                let pays = is_counted || !is_suspended(id);
                if pays {
                    account.pay(cost, paid);
                }
                queue.push((share, id, demand, is_counted, pays));
            }
        }

        queue.sort_by(|one, other| one.0.total_cmp(&other.0));
        let (mut node, mut of_namespaces) = (Account::default(), Cost::default());
        for (_, id, demand, is_counted, pays) in queue {
            let (cost, paid) = self.added(id, demand, &node, true);
            if let Some(reason) = self.past_the_budget(id, node.cost + cost, of_namespaces + cost) {
                outcome.past_the_budget.insert(id.clone(), reason);
                continue;
            }
            outcome.uncounted.extend((!is_counted).then(|| id.clone()));
            outcome.groups.extend(&demand.groups);
            if pays {
                node.pay(cost, paid);
                of_namespaces += if id.is_cluster_scoped() { Cost::default() } else { cost };
            }
        }
        Outcome { used: node.cost, ..outcome }
    }

    fn past_the_budget(&self, id: &Id, of_node: Cost, of_namespaces: Cost) -> Option<String> {
        let memory = |most: usize| {
            (of_node.bytes() > most).then(|| format!("{} MiB of the agent's memory", most >> 20))
        };
        if id.is_cluster_scoped() {
            // One that fails closed may cut off the whole cluster, and no tenant can swap them all at once.
            let limit = memory(self.budget.saturating_add(self.budget / 2))?;
            return Some(format!(
                "with it, the cluster-wide policies would need more than {limit} on this node"
            ));
        }
        let limit = memory(self.budget)
            .filter(|_| of_namespaces.bytes() > self.budget / 4)
            .or_else(|| ALL_NAMESPACES.exceeded_by(of_namespaces))?;
        Some(format!(
            "with it, this node's policies would need more than {limit}, and smaller namespaces come first"
        ))
    }

    /// What a policy adds to an account, and what it then has paid for. Only the node pays for the set of all pods.
    fn added(
        &self,
        id: &Id,
        demand: &Demand,
        account: &Account,
        of_node: bool,
    ) -> (Cost, Vec<(GroupId, bool)>) {
        let (mut total, mut paid) = (demand.cost, Vec::new());
        for &group in &demand.groups {
            let (what, cost) = self.groups.get(group);
            if !of_node && what.is_all_pods() {
                continue;
            }
            if !account.paid.contains(&(group, false)) {
                total += Cost { kernel_sets: 0, ..cost };
                paid.push((group, false));
            }
            let is_omitted = demand.omits_empty_groups(id) && self.groups.is_empty(group);
            if !is_omitted && !account.paid.contains(&(group, true)) {
                total.kernel_sets += cost.kernel_sets;
                paid.push((group, true));
            }
        }
        (total, paid)
    }
}

impl Account {
    fn pay(&mut self, cost: Cost, groups: Vec<(GroupId, bool)>) {
        self.cost += cost;
        self.paid.extend(groups);
    }
}
