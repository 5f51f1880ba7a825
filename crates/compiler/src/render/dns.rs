//! The chains and sets that show DNS to the agent, and take the addresses that it opens.
//!
//! ```text
//! a client's question ─► prerouting_dns ─► dns_question: log
//! a server's answer ───► postrouting_dns ─► dns_answer: log, or ─► dns_hold: log, drop
//! the agent ─► output_dns ─┬─► dns_command: update a set, drop
//!                          └─► dns_resend: the answer again, from port 53
//! ```

use std::{
    collections::BTreeSet,
    mem,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use engine::Dns;
use nft::{
    Action, Base, Chain, Comment, Family, Hook, Key, Limit,
    Match::{self, In, Port, Protocol, SourcePort},
    Name, Rule, SetKind,
    Side::{self, Destination, Source},
    Transport::{self, Tcp, Udp},
    Verdict::{Accept, Drop, Return},
    protocol,
};

use super::{addresses::put_addresses, base::goto};
use crate::{
    ChainRole, DenyAction, DesiredTable, Mode, SetRole, Settings,
    dns::{self, COMMAND, KNOWN_PORT, Logged, OVER_RATE, PORT, RESENT},
    names::{self, DNS_HOLDING, DNS_TCP_ANSWERED, PAUSED},
};

/// How long [`DNS_TCP_ANSWERED`] has TCP.
const TCP_ANSWER_TIME: Duration = Duration::from_millis(300);
/// A packet of this many bytes counts as large, since each is copied whole into one socket for all pods. No question
/// is that large.
const LARGE: Match = Match::LengthBits(!2047);
const LIMIT: Limit = Limit { per_second: 10_000, burst: 2_000 };
const LARGE_LIMIT: Limit = Limit { per_second: 200, burst: 32 };
/// Before anything else in the hook, so that no firewall and no conntrack sees a command.
const OUTPUT_PRIORITY: i32 = -450;

/// Keeps those chains and sets in a table while they are needed.
#[derive(Default)]
pub(crate) struct DnsChains {
    chains: BTreeSet<Name>,
    sets: BTreeSet<Name>,
}

impl DnsChains {
    pub fn is_written(&self) -> bool {
        !self.chains.is_empty()
    }

    /// `None` removes them.
    pub fn write(&mut self, settings: &Settings, dns: Option<&Dns>, desired: &mut DesiredTable) {
        let old = mem::take(self);
        let mut writer = Writer { settings, written: self, desired };
        if let Some(dns) = dns {
            writer.commands();
            // The enforced table does it for both.
            if settings.mode != Mode::AuditTable {
                writer.lookups(dns);
            }
        }
        old.chains.difference(&self.chains).for_each(|name| desired.remove_chain(name.clone()));
        old.sets.difference(&self.sets).for_each(|name| desired.remove_set(name));
        if old.is_written() && dns.is_none() {
            desired.put_counter(OVER_RATE.into(), false);
        }
    }
}

struct Writer<'a> {
    settings: &'a Settings,
    written: &'a mut DnsChains,
    desired: &'a mut DesiredTable,
}

impl Writer<'_> {
    fn chain(&mut self, name: &str, base: Option<Base>, rules: impl IntoIterator<Item = Rule>) {
        self.written.chains.insert(name.into());
        self.desired.put_chain(
            name.into(),
            ChainRole::Dispatches,
            Chain { base, rules: Vec::from_iter(rules) },
        );
    }

    fn dynamic_set(&mut self, name: impl Into<Name>, kind: SetKind) -> Name {
        let name = name.into();
        self.desired.add_set(&name, kind, SetRole::Accompanies);
        self.written.sets.insert(name.clone());
        name
    }

    fn addresses(
        &mut self,
        name: fn(Family) -> Name,
        role: SetRole,
        all: impl Iterator<Item = IpAddr> + Clone,
    ) {
        put_addresses(self.desired, name, role, all);
        self.written.sets.extend(Family::ALL.map(name));
    }

    /// What takes the agent's own datagrams. The audit table sees each command first, and leaves it for the other.
    fn commands(&mut self) {
        let (is_enforced, mut rules) = (self.settings.mode != Mode::AuditTable, Vec::new());
        let holds = is_enforced && self.settings.hold_dns_answers;
        let last_port = dns::timeouts().next_back().map_or(KNOWN_PORT, |(port, _)| port);
        for family in Family::ALL {
            let key = Key::TaggedReverse(family);
            if is_enforced {
                let known = self.dynamic_set(dns::known_set(family), SetKind::Tagged(family));
                rules.push(Rule::new([Port(Udp, KNOWN_PORT..=last_port)], Action::Update(key, known, None)));
            }
            let open = self.dynamic_set(dns::open_set(family), SetKind::Tagged(family));
            rules.extend(dns::timeouts().map(|(port, time)| {
                Rule::new([Port(Udp, port..=port)], Action::Update(key, open.clone(), Some(time)))
            }));
        }
        let is_command = [Match::PriorityBits(COMMAND), Port(Udp, dns::HOLD_PORT..=last_port)];
        let mut hooked = vec![Rule::new(is_command, goto("dns_command"))];
        if holds {
            let holding = self.dynamic_set(DNS_HOLDING, SetKind::Recent);
            for (port, time) in [(dns::HOLD_PORT, dns::HOLDING_TIME), (dns::RELEASE_PORT, dns::RELEASE_TIME)]
            {
                let update = Action::Update(Key::Protocol, holding.clone(), Some(time));
                rules.push(Rule::new([Port(Udp, port..=port)], update));
            }
            // The agent cannot bind port 53, and conntrack would take the answer for a new connection.
            let resend = [Action::SetSourcePort(PORT), Action::NoTrack].map(|action| Rule::new([], action));
            self.chain("dns_resend", None, resend);
            hooked.push(Rule::new([Match::Priority(RESENT)], goto("dns_resend")));
        }
        rules.extend(is_enforced.then(|| Rule::new([], Drop)));
        self.chain("dns_command", None, rules);
        let priority = OUTPUT_PRIORITY - if is_enforced { 0 } else { 2 };
        self.chain("output_dns", Some(Base::Filter(Hook::Output, priority)), hooked);
    }

    /// What logs the clients' questions, and the trusted servers' answers.
    fn lookups(&mut self, dns: &Dns) {
        let clients = dns.clients.values().flat_map(|client| &client.addresses);
        self.addresses(names::dns_clients, SetRole::Accompanies, clients.copied());
        let servers = dns.servers.iter().chain(&self.settings.dns_servers);
        self.addresses(names::dns_servers, SetRole::Exempts, servers.copied());
        self.desired.put_counter(OVER_RATE.into(), true);

        let too_large = Rule::new([LARGE], Return).counter(OVER_RATE);
        let within_rate = self.within("dns_questions", Source, LIMIT, None);
        self.chain(
            "dns_question",
            None,
            [too_large].into_iter().chain(within_rate).chain([log(Logged::Question)]),
        );
        let mut questions = each_kind(|transport, family| {
            Rule::new([Port(transport, PORT..=PORT), client(family, Source)], goto("dns_question"))
        });

        // Here the answer is as the pod will see it. Conntrack knows who really sent it.
        self.answers("dns_answer", "dns_hold", [Rule::new([], Drop)]);
        let forwarded = each_kind(|transport, family| {
            let is_trusted = In(Key::ReplySource(family), names::dns_servers(family));
            let matches =
                [SourcePort(transport, PORT), Match::Reply, is_trusted, client(family, Destination)];
            Rule::new(matches, goto("dns_answer"))
        });
        self.chain("postrouting_dns", Some(Base::Filter(Hook::Postrouting, 110)), forwarded);

        // A cache on the node may be untracked, and would get an error for an answer that is dropped on its way
        // out. So that one is turned to the loopback address, and dropped as it comes in.
        let diverted = Family::ALL.map(|family| Rule::new([], Action::SetDestination(loopback(family))));
        self.answers("dns_local_answer", "dns_local_hold", diverted);
        let spared = [Match::Priority(RESENT), Match::Translated].map(|sign| Rule::new([sign], Accept));
        let local = each_kind(|transport, family| {
            let matches = [SourcePort(transport, PORT), server(family), client(family, Destination)];
            Rule::new(matches, goto("dns_local_answer"))
        });
        self.chain("output_dns_answers", Some(Base::Route(110)), spared.into_iter().chain(local));
        questions.extend(Family::ALL.map(|family| {
            let is_diverted = Match::Prefix(Destination, loopback(family).into());
            Rule::new([SourcePort(Udp, PORT), server(family), is_diverted], Drop)
        }));
        // After the check of sources, and before DNAT.
        self.chain("prerouting_dns", Some(Base::Filter(Hook::Prerouting, -290)), questions);
    }

    fn answers(&mut self, name: &str, hold: &str, disposal: impl IntoIterator<Item = Rule>) {
        let mut rules = [
            self.within("dns_large_answers", Destination, LARGE_LIMIT, Some(LARGE)),
            self.within("dns_answers", Destination, LIMIT, None),
        ]
        .concat();
        if self.settings.deny_action == DenyAction::Reject {
            let (set, time) = (self.dynamic_set(DNS_TCP_ANSWERED, SetKind::Recent), Some(TCP_ANSWER_TIME));
            rules.push(Rule::new([Protocol(protocol::TCP)], Action::Update(Key::Protocol, set, time)));
        }
        if self.settings.hold_dns_answers {
            self.chain(hold, None, [log(Logged::HeldAnswer)].into_iter().chain(disposal));
            // A pause must end whatever podfence does to packets.
            let holds = [In(Key::Protocol, DNS_HOLDING.into()), Match::NotIn(Key::Family, PAUSED.into())];
            rules.push(Rule::new(holds, goto(hold)));
        }
        self.chain(name, None, rules.into_iter().chain([log(Logged::Answer)]));
    }

    /// Lets a pod's packets go unlogged while those with the sign are over the limit.
    fn within(&mut self, meter: &str, side: Side, limit: Limit, sign: Option<Match>) -> [Rule; 2] {
        Family::ALL.map(|family| {
            let meter = self.dynamic_set(names::in_family(meter, family), SetKind::Meter(family));
            let is_over = Match::MeterOver(Key::Address(family, side), meter, limit);
            Rule::new(Vec::from_iter(sign.clone().into_iter().chain([is_over])), Return).counter(OVER_RATE)
        })
    }
}

fn each_kind(rule: impl Fn(Transport, Family) -> Rule) -> Vec<Rule> {
    [Udp, Tcp].into_iter().flat_map(|transport| Family::ALL.map(|family| rule(transport, family))).collect()
}

fn client(family: Family, side: Side) -> Match {
    In(Key::Address(family, side), names::dns_clients(family))
}

fn server(family: Family) -> Match {
    In(Key::Address(family, Source), names::dns_servers(family))
}

fn log(prefix: Logged) -> Rule {
    Rule::new([], Action::Log(dns::NFLOG_GROUP, Comment::new(prefix.into())))
}

fn loopback(family: Family) -> IpAddr {
    family.pick(Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into())
}
