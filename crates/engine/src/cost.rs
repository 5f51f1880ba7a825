//! What policies take of the kernel and the agent.

use derive_more::{Add, AddAssign, SubAssign, Sum};
use policy::PodSelector;

use crate::{Form, Group};

pub(crate) const FAMILIES: usize = 2;
/// The most memory that a rule takes: see [`Cost::bytes`].
pub const RULE_BYTES: usize = 2_400;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Add, AddAssign, SubAssign, Sum)]
pub(crate) struct Cost {
    pub rules: usize,
    /// Two for each group, whatever becomes of it.
    pub sets: usize,
    /// The sets that the table gets.
    pub kernel_sets: usize,
    pub selectors: usize,
    /// Those of the selectors. Each may have to be evaluated whenever a pod changes.
    pub requirements: usize,
    /// The values of those, and the names of ports.
    pub values: usize,
    pub elements: usize,
}

impl Cost {
    /// Members are not counted.
    pub fn of(group: &Group) -> Self {
        let selectors = group.selectors();
        let sides = selectors.iter().flat_map(|each| [&each.namespaces, &each.pods]);
        let values = sides
            .flat_map(|side| side.requirements())
            .map(|each| each.operator.values().map_or(1, |all| all.len()));
        Self {
            rules: 0,
            sets: FAMILIES,
            kernel_sets: [true, false]
                .into_iter()
                .filter(|is_ipv4| group.form(*is_ipv4) == Form::Set)
                .count(),
            selectors: selectors.len(),
            requirements: selectors.iter().map(PodSelector::requirements).sum(),
            values: values.sum::<usize>() + if let Group::Ports(.., names) = group { names.len() } else { 0 },
            elements: if let Group::Blocks(_, blocks) = group { blocks.ranges().len() } else { 0 },
        }
    }

    /// The most memory that it takes: in the agent's copies of the tables, in the kernel, which charges the
    /// agent's container, and while it is read back or replaced by as much again.
    pub fn bytes(self) -> usize {
        RULE_BYTES * self.rules
            + 4_000 * self.kernel_sets
            + 500 * self.sets
            + 800 * self.values
            + 480 * self.elements
    }
}
