//! Terms as rules, and the chain that pods with the same NetworkPolicies share.

use std::collections::{HashMap, HashSet};

use engine::{Form, Group, GroupId, PortMatch, Profile, Term};
use nft::{Chain, Family, Key, Match, Name, Rule, Side, Transport, Verdict};
use policy::{Action, DomainPattern};

use super::{
    counters,
    deny::{deny, subject_side},
};
use crate::{Cause, dns, names};

/// Rules that only carry a comment count against no limit, so their number is bounded here.
const MOST_COMMENTS: usize = 10;

/// What a group is in each family, with the name that its set has or would have.
pub(crate) struct GroupSets([(Family, Form, Name); 2]);

impl GroupSets {
    pub fn of(group: &Group) -> Self {
        let name = names::group(group);
        Self(Family::ALL.map(|family| (family, group.form(family == Family::V4), name(family))))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Family, &Name)> {
        self.0.iter().filter(|(_, form, _)| *form == Form::Set).map(|(family, _, name)| (*family, name))
    }

    pub fn get(&self, family: Family) -> Option<&Name> {
        self.iter().find(|(other, _)| *other == family).map(|(_, name)| name)
    }

    pub fn pattern(&self) -> Option<&DomainPattern> {
        if let Form::Domain(pattern) = &self.0[0].1 { Some(pattern) } else { None }
    }

    /// `None` if it has no address of this family.
    fn has(&self, family: Family, side: Side) -> Option<Match> {
        match family.pick(&self.0[0], &self.0[1]) {
            (_, Form::Nothing, _) => None,
            (_, Form::Prefix(prefix), _) => Some(Match::Prefix(side, *prefix)),
            (_, Form::Domain(pattern), _) => {
                Some(Match::In(Key::Tagged(family, dns::tag(pattern)), dns::open_set(family)))
            }
            (_, Form::Set, name) => Some(Match::In(Key::Address(family, side), name.clone())),
        }
    }
}

/// What the rules of policies are written with.
#[derive(Default)]
pub(crate) struct RuleContext {
    pub groups: HashMap<GroupId, GroupSets>,
    /// How many of them are patterns of domain names.
    pub domain_groups: usize,
    pub count_rules: bool,
}

/// Every rule but the last accepts or does nothing, so their order is free and a chain with
/// fewer of them allows less. The order of commits relies on that.
pub(crate) fn chain(profile: &Profile, terms: &[Term], context: &RuleContext) -> Chain {
    let mut rules = Vec::new();
    let mut named = HashSet::new();
    for term in terms {
        for rule in rules_of(term, context) {
            rules.push(rule);
            named.insert(&term.origin.policy);
        }
    }
    // A policy that only isolates gets a rule too, so that `nft list` shows its name.
    let mut silent = profile.policies.iter().filter(|policy| !named.contains(policy));
    let mut comments =
        Vec::from_iter(silent.by_ref().take(MOST_COMMENTS).map(|policy| format!("{policy} allows nothing")));
    if let more @ 1.. = silent.count() {
        comments.push(format!("{more} more policies allow nothing"));
    }
    rules.extend(comments.iter().map(|comment| Rule::new([], Verdict::Continue).comment(comment)));
    rules.push(Rule::new([], Verdict::Goto(names::deny(profile.direction))));
    rules.into()
}

pub(crate) fn rules_of(
    term: &Term,
    RuleContext { groups, count_rules, .. }: &RuleContext,
) -> impl Iterator<Item = Rule> {
    let counter = count_rules.then(|| counters::of_term(term)).flatten();
    let comment = match term.peers.and_then(|peers| groups.get(&peers)?.pattern()) {
        Some(pattern) => format!("{} {pattern}", term.origin),
        None => term.origin.to_string(),
    };
    let verdict = match term.action {
        Action::Accept => Verdict::Accept,
        Action::Deny => deny(term.origin.direction, Cause::Rule),
        Action::Pass => Verdict::Return,
    };
    let families = if term.is_per_family() { &Family::ALL[..] } else { &[Family::V4] };
    let each = families.iter().filter_map(|&family| matches(term, family, groups));
    each.map(move |matches| Rule {
        counter: counter.clone(),
        ..Rule::new(matches, verdict.clone()).comment(&comment)
    })
}

/// The port comes first, because it is far cheaper to miss than a set. `None` means that the
/// term matches nothing in this family.
fn matches(term: &Term, family: Family, groups: &HashMap<GroupId, GroupSets>) -> Option<Vec<Match>> {
    let set = |id: &GroupId| groups.get(id)?.get(family).cloned();
    let mut matches = Vec::new();
    match &term.port {
        PortMatch::Any => {}
        PortMatch::Numbers(protocol, ports) if *ports == (0..=u16::MAX) => {
            matches.push(Match::Protocol(protocol.number()));
        }
        PortMatch::Numbers(protocol, ports) => {
            matches.push(Match::Port(Transport::from_repr(protocol.number())?, ports.clone()))
        }
        PortMatch::Named(ports) => matches.push(Match::In(Key::Service(family), set(ports)?)),
    }
    let side = subject_side(term.origin.direction.opposite());
    if let Some(peers) = &term.peers {
        matches.push(groups.get(peers)?.has(family, side)?);
    }
    // It is looked up last, so a packet that finds a new pod among all also finds it here.
    if let Some(except) = &term.except {
        matches.push(Match::NotIn(Key::Address(family, side), set(except)?));
    }
    matches.shrink_to_fit();
    Some(matches)
}
