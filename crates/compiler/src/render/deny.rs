//! Where every denial ends: it is counted, logged within limits, and then dropped or let through.
//!
//! ```text
//! stop_ingress_rule ─┬─ paused ─► audit_ingress_rule ─► count ─► limits ─► log ─► accept
//!                    └──────────────────────────────► count ─► limits ─► log ─► drop
//! ```
//!
//! A packet meets one version of a chain, and the log stands in the same chain as the verdict. So a
//! record never names another verdict than the packet got.

use nft::{
    Action, Comment, Family, Key, Limit, Match, Name, Rule, SetKind, Side, TableFamily, Transport,
    Verdict::{Accept, Continue, Drop, Goto, Jump, Return},
    protocol,
};
use policy::Direction;

use crate::{
    Cause, ChainRole, DenyAction, DesiredTable, LogPrefix, Mode, NFLOG_GROUP, Outcome, SetRole, Settings,
    dns::{self, FORGERY_PERIOD, Logged},
    names::{self, DNS_TCP_ANSWERED, PAUSED, SUPPRESSED},
};

/// A burst is what this many seconds allow.
const BURST: u32 = 5;
/// As multiples of a sender's rate: what is logged for one pod from all senders, and for one cause.
const PER_RECEIVER: u32 = 5;
const PER_CAUSE: u32 = 25;

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Disposition {
    Accept,
    Drop,
    Reject,
}

impl Disposition {
    fn rules(self) -> Vec<Rule> {
        match self {
            Self::Accept => vec![Rule::new([], Accept)],
            Self::Drop => vec![Rule::new([], Drop)],
            Self::Reject => vec![
                Rule::new([Match::Protocol(protocol::TCP)], Action::Reset),
                Rule::new([], Action::Reject),
            ],
        }
    }
}

/// The verdict of a rule that denies.
pub(crate) fn deny(direction: Direction, cause: Cause) -> nft::Verdict {
    Goto(names::deny_chain("stop", direction, cause))
}

pub(crate) fn write(
    settings: &Settings,
    family: TableFamily,
    causes: impl IntoIterator<Item = (Direction, Cause)>,
    has_domain_rules: bool,
    desired: &mut DesiredTable,
) {
    desired.add_set(&PAUSED.into(), SetKind::Switch(family.switch_key()), SetRole::Exempts);
    let mut chains = DenyChains { settings, family, desired };
    for (direction, cause) in causes {
        let prefix = |outcome| LogPrefix { outcome, direction, cause };
        let by_policy = matches!(cause, Cause::Isolated | Cause::Rule);
        let outcome =
            if settings.mode == Mode::AuditTable { Outcome::AuditedPolicy } else { Outcome::AuditedNode };
        let mut passing = chains.recording(prefix(outcome), Disposition::Accept);
        if cause == Cause::Forged && settings.mode != Mode::AuditTable {
            passing.splice(..0, chains.forged_answers(has_domain_rules));
        }
        let audit = Goto(chains.put(names::deny_chain("audit", direction, cause), passing));
        let rules = match settings.mode {
            Mode::Audit | Mode::AuditTable => vec![Rule::new([], audit)],
            Mode::Enforce => {
                let disposition = if by_policy && settings.deny_action == DenyAction::Reject {
                    Disposition::Reject
                } else {
                    Disposition::Drop
                };
                let paused = Rule::new([Match::In(family.switch_key(), PAUSED.into())], audit);
                let mut rules = vec![paused];
                if direction == Direction::Egress && disposition == Disposition::Reject {
                    let dropping = chains.recording(prefix(Outcome::Denied), Disposition::Drop);
                    let dropping = Goto(chains.put(names::deny_chain("drop", direction, cause), dropping));
                    let signs = has_domain_rules.then(may_be_early).into_iter().flatten();
                    rules.extend(signs.map(|sign| Rule::new(sign, dropping.clone())));
                }
                [rules, chains.recording(prefix(Outcome::Denied), disposition)].concat()
            }
        };
        chains.desired.put_chain(names::deny_chain("stop", direction, cause), ChainRole::Denies, rules);
    }
}

/// The signs of a packet that follows an answer by TCP, and so may come before its address is open. It is sent
/// again only if it is dropped, and not rejected.
fn may_be_early() -> [[Match; 2]; 2] {
    let is_client = |family| Match::In(Key::Address(family, Side::Source), names::dns_clients(family));
    Family::ALL.map(|family| [Match::In(Key::Protocol, DNS_TCP_ANSWERED.into()), is_client(family)])
}

struct DenyChains<'a> {
    settings: &'a Settings,
    family: TableFamily,
    desired: &'a mut DesiredTable,
}

impl DenyChains<'_> {
    fn put(&mut self, name: impl Into<Name>, rules: Vec<Rule>) -> Name {
        let name = name.into();
        self.desired.put_chain(name.clone(), ChainRole::Dispatches, rules);
        name
    }

    /// Tells the agent of those that are let through, since what they open would outlast the pause.
    fn forged_answers(&mut self, has_domain_rules: bool) -> Vec<Rule> {
        const CHAIN: &str = "dns_forged";
        if !has_domain_rules {
            self.desired.remove_chain(CHAIN.into());
            return Vec::new();
        }
        let limit = Limit { per_second: 1000 / FORGERY_PERIOD.subsec_millis(), burst: 5 };
        let log = Action::Log(dns::NFLOG_GROUP, Comment::new(Logged::ForgedAnswer.into()));
        let chain = self.put(CHAIN, vec![Rule::new([Match::Over(limit)], Return), Rule::new([], log)]);
        let of = |transport| Rule::new([Match::SourcePort(transport, dns::PORT)], Jump(chain.clone()));
        [Transport::Udp, Transport::Tcp].map(of).into()
    }

    /// A forged source is not the sender's, so that address is charged with nothing. Nor is a group's.
    fn recording(&mut self, prefix: LogPrefix, disposition: Disposition) -> Vec<Rule> {
        let (denied, is_forged) = (prefix.outcome == Outcome::Denied, prefix.cause == Cause::Forged);
        let of_no_pod = Rule::new([], Continue).counter(names::unowned_count(denied, prefix.direction));
        self.desired.put_counter(names::unowned_count(denied, prefix.direction), true);
        let mut rules = vec![match is_forged || self.family == TableFamily::Bridge {
            true => of_no_pod,
            false => Rule::new([], Jump(self.count(denied, prefix.direction, of_no_pod))),
        }];
        if self.settings.flow_rate > 0 {
            self.desired.put_counter(SUPPRESSED.into(), true);
            let unlogged = [vec![Rule::new([], Continue).counter(SUPPRESSED)], disposition.rules()].concat();
            let suppress = Goto(self.put(format!("suppress_{disposition}"), unlogged));
            if !is_forged {
                let limits = self.limits(prefix.direction, &suppress);
                let limits = self.put(format!("limit_{}_{disposition}", prefix.direction), limits);
                rules.push(Rule::new([], Jump(limits)));
            }
            rules.push(Rule::new([Match::Over(self.limit(PER_CAUSE))], suppress));
            rules.push(Rule::new([], Action::Log(NFLOG_GROUP, Comment::new(&prefix.to_string()))));
        }
        [rules, disposition.rules()].concat()
    }

    fn count(&mut self, denied: bool, direction: Direction, of_no_pod: Rule) -> Name {
        let of_pod = Family::ALL.map(|family| {
            let set = names::pod_counts(denied, direction, family);
            self.desired.add_set(&set, SetKind::Counted(family), SetRole::Accompanies);
            Rule::new([Match::In(Key::Address(family, subject_side(direction)), set)], Return)
        });
        self.put(names::unowned_count(denied, direction), of_pod.into_iter().chain([of_no_pod]).collect())
    }

    /// The sender comes first, so that a flood uses up no allowance but its own.
    fn limits(&mut self, direction: Direction, suppress: &nft::Verdict) -> Vec<Rule> {
        let receivers = (direction == Direction::Ingress).then_some((Side::Destination, PER_RECEIVER));
        let mut rules = Vec::new();
        for (side, share) in [(Side::Source, 1)].into_iter().chain(receivers) {
            for family in Family::ALL {
                let meter = names::meter(side, family);
                self.desired.add_set(&meter, SetKind::Meter(family), SetRole::Accompanies);
                let over = Match::MeterOver(Key::Address(family, side), meter, self.limit(share));
                rules.push(Rule::new([over], suppress.clone()));
            }
        }
        rules
    }

    fn limit(&self, share: u32) -> Limit {
        let per_second = self.settings.flow_rate.saturating_mul(share);
        Limit { per_second, burst: per_second.saturating_mul(BURST) }
    }
}

pub(crate) fn subject_side(direction: Direction) -> Side {
    direction.pick(Side::Source, Side::Destination)
}
