//! What would strand a node that has no agent lapses when podfence is removed: the default deny, and all that
//! goes by interfaces. The policies' own rules stay.
//!
//! While podfence is installed there is no lease, so nothing has to be renewed.

use std::{collections::BTreeSet, time::Duration};

use nft::{Action, Key, Match, Name, Op, SetKind, Table, TableFamily};

use crate::{DesiredTable, PAUSED, names};

/// Time enough to install podfence again.
pub const LEASE_TIME: Duration = Duration::from_secs(300);
const LEASE: &str = "lease";

/// The commits that hang those rules of a table on a lease.
pub fn lapse(family: TableFamily, table: &Table) -> [Vec<Op>; 2] {
    let (lease, key) = (Name::from(LEASE), family.switch_key());
    let holds = Match::In(key, lease.clone());
    let rewrite = |name: Name| {
        let mut rules = table.chains.get(&name)?.rules.clone();
        rules.retain(|rule| rule.action != Action::Foreign);
        for rule in rules.iter_mut().filter(|rule| !rule.matches.contains(&holds)) {
            rule.matches.push(holds.clone());
        }
        Some(Op::Rewrite(name, rules))
    };
    let hooked = table.chains.iter().filter(|(_, chain)| chain.base.is_some()).map(|(name, _)| name.clone());
    let lapsing = if family == TableFamily::Bridge { hooked.collect() } else { names::lapsing() };
    let rewrites = lapsing.into_iter().filter_map(rewrite).collect();
    [vec![Op::AddSet(lease.clone(), SetKind::Switch(key)), Op::Hold(lease, Some(LEASE_TIME))], rewrites]
}

/// A table that an earlier agent left, as it should be while no better is known: with no lease. It is `None` if
/// this build could not write that table again.
pub fn adopt(family: TableFamily, mut table: Table) -> Option<DesiredTable> {
    let is_lease = |condition: &Match| matches!(condition, Match::In(Key::Family | Key::PacketType, set) if **set != *PAUSED);
    let mut used = BTreeSet::from([Name::from(PAUSED)]);
    for rule in table.chains.values_mut().flat_map(|chain| &mut chain.rules) {
        rule.matches.retain(|condition| !is_lease(condition));
        used.extend(rule.references().cloned());
    }
    table.sets.retain(|name, set| {
        used.contains(name) || !matches!(set.kind, SetKind::Switch(_) | SetKind::Foreign)
    });
    DesiredTable::like(
        if family == TableFamily::Bridge { names::BRIDGE_LAYOUT } else { names::LAYOUT },
        table,
    )
}
