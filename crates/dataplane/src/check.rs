//! The periodic read-back of a large table, a few chains and sets at a time, so that no change waits for it.

use std::collections::BTreeSet;

use netlink::{Error, Nftables};
use nft::{Chain, Name, Set, Table, TableId};

/// How much is read at a time, in elements. It takes about 50 ms.
const SLICE: usize = 20_000;
/// The kernel finds a chain or a set by a linear search.
const PART: usize = 40;
const RULE: usize = 4;

fn size(table: &Table, name: &Name) -> usize {
    let rules = table.chains.get(name).map_or(0, |chain| chain.rules.len());
    PART + RULE * rules + table.sets.get(name).map_or(0, |set| set.elements.len())
}

fn parts(table: &Table) -> impl Iterator<Item = &Name> {
    table.chains.keys().chain(table.sets.keys())
}

pub(crate) fn is_large(table: &Table) -> bool {
    parts(table).map(|name| size(table, name)).sum::<usize>() > 8 * SLICE
}

/// The chains and sets that are still to be read.
#[derive(Default)]
pub(crate) struct Check(Vec<Name>);

impl Check {
    pub fn is_running(&self) -> bool {
        !self.0.is_empty()
    }

    /// Begins with which chains, sets and counters there are, or else reads the next slice. The kernel must
    /// have had every commit for `desired`. Returns whether all that was read is as desired.
    pub fn advance(&mut self, nftables: &mut Nftables, id: TableId, desired: &Table) -> Result<bool, Error> {
        if !self.is_running() {
            let found = nftables.read_outline(id)?;
            self.0.extend(parts(desired).cloned());
            let all = parts(desired).cloned().collect();
            return Ok(found.is_some_and(|found| {
                !found.dormant
                    && found.table == Table { counters: desired.counters.clone(), ..outline(desired, &all) }
            }));
        }
        let (mut names, mut left) = (BTreeSet::new(), SLICE);
        while let Some(name) = self.0.pop_if(|_| left > 0) {
            left = left.saturating_sub(size(desired, &name));
            names.insert(name);
        }
        let mut likely = outline(desired, &names);
        likely
            .chains
            .iter_mut()
            .for_each(|(name, chain)| chain.rules.clone_from(&desired.chains[name].rules));
        let Table { chains, sets, .. } = nftables.read_parts(id, &likely, &names)?.table;
        Ok(chains == likely.chains && sets.iter().all(|(name, set)| *set == desired.sets[name]))
    }
}

/// Those of the chains and sets that a table has, with nothing in them.
fn outline(table: &Table, names: &BTreeSet<Name>) -> Table {
    let chain =
        |name: &Name| Some((name.clone(), Chain { base: table.chains.get(name)?.base, rules: Vec::new() }));
    let set = |name: &Name| Some((name.clone(), Set::new(table.sets.get(name)?.kind, [])));
    let (chains, sets) = (names.iter().filter_map(chain).collect(), names.iter().filter_map(set).collect());
    Table { chains, sets, counters: BTreeSet::new() }
}
