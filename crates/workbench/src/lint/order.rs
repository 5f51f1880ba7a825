//! Lints of rules that others make idle, and of orders that are left open.

use std::collections::BTreeMap;

use policy::{Action, Direction, Tier};

use super::{Lint, Linter};
use crate::{
    Citation,
    logic::{covers, may_meet, may_overlap},
    matrix::Step,
};

impl<'a> Linter<'a> {
    pub(super) fn covered_rules(&mut self) {
        for direction in Direction::ALL {
            let (mut admin, mut baseline, mut namespaces) =
                (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
            for step in self.matrix.policies.iter().flat_map(|compiled| &compiled.steps[direction]) {
                match step.policy.tier {
                    Tier::Admin(_) => admin.push(step),
                    Tier::Namespace => namespaces.entry(&step.policy.id.namespace).or_default().push(step),
                    Tier::Baseline(_) => baseline.push(step),
                }
            }
            // An audited rule makes no enforced one idle.
            let takes_over = |wide: &Step<'_>, step: &Step<'_>| {
                (step.policy.audited || !wide.policy.audited) && covers(wide, step)
            };
            let denied_above = |step: &Step<'_>| {
                let at = admin
                    .iter()
                    .position(|wide| wide.rule.action == Action::Deny && takes_over(wide, step))?;
                let escapes = admin[..at]
                    .iter()
                    .any(|earlier| earlier.rule.action == Action::Pass && may_meet(earlier, step));
                (!escapes).then_some(admin[at])
            };
            for (tier, is_admin) in [(&admin, true), (&baseline, false)] {
                for (index, step) in tier.iter().enumerate() {
                    let earlier = tier[..index].iter().copied().find(|wide| takes_over(wide, step));
                    self.covered(
                        direction,
                        step,
                        earlier.or_else(|| denied_above(step).filter(|_| !is_admin)),
                    );
                }
            }
            // Their order means nothing, so of two equal rules only the later is named.
            for steps in namespaces.values() {
                for (index, step) in steps.iter().enumerate() {
                    let is_wider = |(other, wide): &(usize, &&Step<'_>)| {
                        takes_over(wide, step) && (*other < index || !takes_over(step, wide))
                    };
                    self.covered(
                        direction,
                        step,
                        denied_above(step)
                            .or_else(|| steps.iter().enumerate().find(is_wider).map(|(_, wide)| *wide)),
                    );
                }
            }
        }
    }

    fn covered(&mut self, direction: Direction, step: &Step<'a>, by: Option<&Step<'a>>) {
        let Some(wide) = by else { return };
        let [at, other] = [step, wide].map(|step| self.scene.site(step.policy, direction, step.index).rule());
        if step.rule.action == wide.rule.action {
            self.report(Lint::REDUNDANT_RULE, at, format!("{other} covers it"));
        } else {
            self.report(
                Lint::SHADOWED_RULE,
                at,
                format!("it is never reached: the {:?} of {other} comes first", wide.rule.action),
            );
        }
    }

    pub(super) fn equal_priorities(&mut self) {
        for equals in self.matrix.policies.chunk_by(|one, other| one.policy.tier == other.policy.tier) {
            for (index, later) in equals
                .iter()
                .map(|compiled| compiled.policy)
                .enumerate()
                .filter(|(_, policy)| policy.tier != Tier::Namespace)
            {
                let rival = equals[..index].iter().map(|compiled| compiled.policy).find(|earlier| {
                    may_overlap(&earlier.subject, &later.subject)
                        && Direction::ALL.into_iter().any(|direction| {
                            earlier.rules[direction].is_some() && later.rules[direction].is_some()
                        })
                });
                if let Some(earlier) = rival {
                    let at = Citation::in_policy(later, &self.scene.inventory.sources[&later.id].priority);
                    self.report(
                        Lint::EQUAL_PRIORITY,
                        at,
                        format!("{} has the same priority, and comes first only by its name", earlier.id),
                    );
                }
            }
        }
    }
}
