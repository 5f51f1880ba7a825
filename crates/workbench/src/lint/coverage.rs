//! Tells a run that found nothing from one that had nothing to check.

use std::{collections::BTreeSet, fmt};

use crate::inventory::{Gap, Inventory};

/// The files have no workload, so the lints that need pods are silent.
pub struct Unchecked {
    /// A kind in the input that stands for workloads.
    installer: Option<String>,
    policies: usize,
}

impl Unchecked {
    /// `None` if there is a workload in the namespace, or in any. A live cluster shows all that it has.
    pub fn of(inventory: &Inventory, namespace: Option<&str>) -> Option<Self> {
        let workloads = namespace.map_or(&inventory.workloads[..], |name| inventory.workloads_in(name));
        let installer = match namespace {
            Some(name) => inventory.details.installer_in(name),
            None => inventory.details.first_installer.as_ref().map(|(object, _)| object.kind.to_string()),
        };
        let policies = inventory.cluster.policies.len();
        (workloads.is_empty() && inventory.served.is_empty()).then_some(Self { installer, policies })
    }

    /// Policies alone are checked as far as they can be. It is otherwise if their workloads are in the input, unread.
    pub fn hides_answer(&self) -> bool {
        self.installer.is_some() || self.policies == 0
    }

    pub fn gap(&self) -> Gap {
        Gap { kind: "Pod", except: BTreeSet::new(), cause: self.to_string(), source: None }
    }
}

impl fmt::Display for Unchecked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no selector could be checked, since the input has no workload")?;
        self.installer.iter().try_for_each(|kind| {
            write!(f, ": its {kind} is not rendered. Add the workloads with -f, as from `helm template`")
        })?;
        match self.policies {
            0 => f.write_str(". No policy was read, so no rule was checked either"),
            1 => f.write_str(". The lints that need no pods checked 1 policy"),
            count => write!(f, ". The lints that need no pods checked {count} policies"),
        }
    }
}
