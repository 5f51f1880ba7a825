//! What a change can do to verdicts.

use std::collections::HashSet;

use nft::{Action, Match, Rule, Verdict};

use super::role::{ChainRole, Roles};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    Denies,
    Mixed,
    Allows,
}

impl Effect {
    pub fn denies(self) -> bool {
        matches!(self, Self::Denies | Self::Mixed)
    }

    pub fn allows(self) -> bool {
        matches!(self, Self::Allows | Self::Mixed)
    }

    pub fn of(denies: bool, allows: bool) -> Self {
        match (denies, allows) {
            (false, false) => Self::None,
            (true, false) => Self::Denies,
            (true, true) => Self::Mixed,
            (false, true) => Self::Allows,
        }
    }

    /// The effect of replacing one list of rules with another, where their order does not matter.
    pub(crate) fn of_rewrite(old: &[Rule], new: &[Rule], roles: &Roles) -> Self {
        let (before, after) = (meanings(old), meanings(new));
        let added = after.difference(&before).map(|(_, action)| Self::of_adding(action, roles));
        let removed = before.difference(&after).map(|(_, action)| Self::of_adding(action, roles).reversed());
        added
            .chain(removed)
            .fold(Self::None, |a, b| Self::of(a.denies() || b.denies(), a.allows() || b.allows()))
    }

    /// The same where the first match decides, and a return leads to the next tier.
    pub(crate) fn of_ordered_rewrite(old: &[Rule], new: &[Rule], roles: &Roles) -> Self {
        let (before, after) = (meanings(old), meanings(new));
        let kept = old.iter().map(Rule::meaning).filter(|rule| after.contains(rule));
        let reordered = kept.ne(new.iter().map(Rule::meaning).filter(|rule| before.contains(rule)));
        let passes =
            before.symmetric_difference(&after).any(|(_, action)| **action == Verdict::Return.into());
        if reordered || passes { Self::Mixed } else { Self::of_rewrite(old, new, roles) }
    }

    fn of_adding(action: &Action, roles: &Roles) -> Self {
        match action {
            Action::Verdict(Verdict::Continue) | Action::Log(..) | Action::NoTrack => Self::None,
            Action::Update(..) | Action::SetSourcePort(_) | Action::SetDestination(_) => Self::Mixed,
            Action::Verdict(Verdict::Accept | Verdict::Return) => Self::Allows,
            Action::Verdict(Verdict::Drop) | Action::Reset | Action::Reject => Self::Denies,
            Action::Verdict(Verdict::Goto(chain)) if roles.chain(chain) == Some(ChainRole::Denies) => {
                Self::Denies
            }
            Action::Verdict(Verdict::Jump(_) | Verdict::Goto(_)) | Action::Map(..) | Action::Foreign => {
                Self::Mixed
            }
        }
    }

    fn reversed(self) -> Self {
        Self::of(self.allows(), self.denies())
    }
}

pub(crate) fn meanings(rules: &[Rule]) -> HashSet<(&[Match], &Action)> {
    rules.iter().map(Rule::meaning).collect()
}
