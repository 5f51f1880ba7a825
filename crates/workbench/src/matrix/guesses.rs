//! Whether a verdict rests on where a pod that has no address yet will get one.

use std::{collections::HashSet, net::IpAddr};

use itertools::Itertools;
use policy::{Direction, Port};

use super::{Matrix, RuleEntry};
use crate::pod_classes::PodClasses;
use crate::ports::Ports;

impl PodClasses<'_> {
    /// Whether a verdict rests on the address that a pod does not have yet.
    pub fn has_guesses(&self) -> bool {
        self.has_straddled_pods() && Matrix::new(self).has_guesses()
    }
}

impl Matrix<'_> {
    fn has_guesses(&self) -> bool {
        Direction::ALL.into_iter().any(|direction| {
            let selected =
                (0..self.classes.len()).filter(|class| !self.profiles[*class][direction].is_empty());
            let distinct =
                selected.unique_by(|class| (self.classes[*class].family, &self.profiles[*class][direction]));
            distinct.cartesian_product(self.sets.unplaced()).any(|(class, (_, set))| {
                let addresses = self.placements(class, direction, self.sets[*set][0]).into_iter();
                !addresses.map(|address| self.matched(class, direction, address)).all_equal()
            })
        })
    }

    /// The ports and the port names that match an address, for each run of rules with one action. Two addresses
    /// that agree in these get one verdict, whichever selectors match too. `None` is for a trusted source.
    fn matched(
        &self,
        class: usize,
        direction: Direction,
        address: IpAddr,
    ) -> Option<Vec<(Ports, HashSet<&Port>)>> {
        if direction == Direction::Ingress && self.trusted.addresses.contains(address) {
            return None;
        }
        let mut runs = Vec::new();
        for tier in self.tiers(class, direction).0 {
            for (_, run) in &tier.chunk_by(|entry| entry.rule.action) {
                let run: Vec<&RuleEntry<'_>> = run.filter(|entry| entry.has_address(address)).collect();
                let ports = run.iter().flat_map(|entry| &*entry.rule.ports);
                let names = ports.filter(|port| matches!(port, Port::Named(_))).collect();
                runs.push((run.iter().map(|entry| entry.numbers.clone()).collect(), names));
            }
        }
        Some(runs)
    }
}
