//! Recovers a rule from its instructions.
//!
//! It guesses each match from the operands that lie ahead and keeps a guess only if lowering it
//! gives those very instructions. So it can fail to know a rule, but never mistakes one.

use ipnet::IpNet;
use netlink_packet_netfilter::nftables::Operator;
use nft::{
    Action, AddressType, Comment, EtherType, Family, Key, Match, Priority, Rule, Side, TableFamily, Transport,
};

use super::{element::address, expr::Expr, lower::Program};
use crate::socket::text;

const SIDES: [Side; 2] = [Side::Source, Side::Destination];
/// The most instructions that one match takes.
const WINDOW: usize = 7;

pub(crate) fn lift(family: TableFamily, exprs: &[Expr]) -> Option<Rule> {
    if let [before @ .., Expr::Counter(counter), last] = exprs {
        let (matches, action) = meaning(family, &[before, std::slice::from_ref(last)].concat())?;
        let rule = Rule::new(matches, action).counter(counter.clone());
        return (Program::of(family, &rule).exprs == exprs).then_some(rule);
    }
    meaning(family, exprs).map(|(matches, action)| Rule::new(matches, action))
}

fn meaning(family: TableFamily, exprs: &[Expr]) -> Option<(Vec<Match>, Action)> {
    let actions = actions(exprs);
    let mut program = Program::new(family);
    let mut matches = Vec::new();
    // Every match consumes an instruction.
    for _ in exprs {
        for action in &actions {
            let mut whole = program.clone();
            whole.action(action);
            if whole.exprs == exprs {
                return Some((matches, action.clone()));
            }
        }
        let ahead = exprs.get(program.exprs.len()..)?;
        let (condition, longer) = guesses(&ahead[..ahead.len().min(WINDOW)])
            .into_iter()
            .map(|guess| {
                let mut longer = program.clone();
                longer.condition(&guess);
                (guess, longer)
            })
            .filter(|(_, longer)| exprs.starts_with(&longer.exprs))
            .max_by_key(|(_, longer)| longer.exprs.len())?;
        matches.push(condition);
        program = longer;
    }
    None
}

fn actions(exprs: &[Expr]) -> Vec<Action> {
    match exprs {
        [.., Expr::Value(bytes), Expr::Mangle { .. }] => {
            let port = bytes[..].try_into().map(|port| Action::SetSourcePort(u16::from_be_bytes(port)));
            port.ok().into_iter().chain(address(bytes).map(Action::SetDestination)).collect()
        }
        [.., Expr::Update(set, time)] => keys().map(|key| Action::Update(key, set.clone(), *time)).collect(),
        [.., Expr::Verdict(verdict)] => vec![verdict.clone().into()],
        [.., Expr::VerdictLookup(map)] => keys().map(|key| Action::Map(key, map.clone())).collect(),
        [.., Expr::Log { group, prefix }] => vec![Action::Log(*group, Comment::new(prefix))],
        _ => vec![Action::Reset, Action::Reject, Action::NoTrack],
    }
}

fn keys() -> impl Iterator<Item = Key> {
    let of_family = |family| {
        SIDES
            .map(|side| Key::Address(family, side))
            .into_iter()
            .chain(SIDES.map(|side| Key::Binding(family, side)))
            .chain([
                Key::SourceBinding(family),
                Key::Pair(family),
                Key::Service(family),
                Key::ReplySource(family),
                Key::TaggedReverse(family),
            ])
    };
    let of_frames = [Key::Mac, Key::MacBinding, Key::ArpSender, Key::ArpBinding];
    let others = [Key::Family, Key::PacketType, Key::InterfaceService, Key::Protocol];
    Family::ALL
        .into_iter()
        .flat_map(of_family)
        .chain(SIDES.map(Key::Interface))
        .chain(of_frames)
        .chain(others)
}

fn guesses(ahead: &[Expr]) -> Vec<Match> {
    let mut guesses = Vec::new();
    for (at, expr) in ahead.iter().enumerate() {
        match expr {
            Expr::Conntrack { .. } => {
                guesses.extend([Match::Established, Match::Translated, Match::Reply]);
            }
            Expr::Mask(mask) if let Ok(bits) = mask[..].try_into().map(u32::from_ne_bytes) => {
                guesses.extend([
                    Match::Marked(bits),
                    Match::LengthBits(bits),
                    Match::PriorityBits(Priority(bits)),
                ]);
            }
            Expr::Constant(tag, _) if let Some(Expr::Lookup(set)) = ahead.get(at + 1) => {
                guesses.extend(
                    Family::ALL.map(|family| Match::In(Key::Tagged(family, Priority(*tag)), set.clone())),
                );
            }
            Expr::Fib { .. } => {
                let kinds = [AddressType::Local, AddressType::Broadcast];
                for (side, kind) in SIDES.into_iter().flat_map(|side| kinds.map(|kind| (side, kind))) {
                    guesses.extend([Match::AddressType(side, kind), Match::NotAddressType(side, kind)]);
                }
                guesses.push(Match::NoReversePath);
            }
            Expr::Lookup(set) => guesses.extend(keys().map(|key| Match::In(key, set.clone()))),
            Expr::InvertedLookup(set) => guesses.extend(keys().map(|key| Match::NotIn(key, set.clone()))),
            Expr::Over(limit) => guesses.push(Match::Over(*limit)),
            Expr::MeterOver(meter, limit) => {
                guesses.extend(keys().map(|key| Match::MeterOver(key, meter.clone(), *limit)))
            }
            Expr::Compare(_, start) => {
                let end = match ahead.get(at + 1) {
                    Some(Expr::Compare(Operator::LessThanEqual, end)) => end,
                    _ => start,
                };
                match (at.checked_sub(1).map(|before| &ahead[before]), &start[..], &end[..]) {
                    (Some(Expr::Meta(..)), &[number], _) => {
                        guesses.extend([Match::Protocol(number), Match::BroadcastFrame])
                    }
                    (Some(Expr::Meta(..)), ..) => guesses.extend(metadata(start)),
                    (Some(Expr::Mask(mask)), ..) => {
                        guesses.extend(prefixes(start, mask.iter().map(|byte| byte.count_ones()).sum()))
                    }
                    (Some(Expr::Payload { .. }), ..) => guesses.extend(header_fields(start, end)),
                    _ => {}
                }
            }
            _ => {}
        }
    }
    guesses
}

fn metadata(value: &[u8]) -> Vec<Match> {
    match value.try_into().map(u32::from_ne_bytes) {
        Ok(0) => vec![Match::NoInput],
        Ok(number) => {
            [&SIDES.map(|side| Match::Interface(side, number))[..], &[Match::Priority(Priority(number))]]
                .concat()
        }
        Err(_) => {
            let named = SIDES.map(|side| Match::InterfaceName(side, Comment::new(&text(value))));
            [SIDES.map(Match::Veth), named].concat()
        }
    }
}

fn header_fields(start: &[u8], end: &[u8]) -> Vec<Match> {
    let mut guesses = prefixes(start, start.len() as u32 * 8);
    match (start, end) {
        (&[start], &[end]) => {
            guesses.push(Match::HopLimit(start));
            guesses.extend(Family::ALL.map(|family| Match::IcmpType(family, start..=end)));
        }
        (&[a, b], &[c, d]) => {
            let ports = u16::from_be_bytes([a, b])..=u16::from_be_bytes([c, d]);
            guesses.extend(Transport::ALL.map(|transport| Match::Port(transport, ports.clone())));
            guesses.extend(Transport::ALL.map(|transport| Match::SourcePort(transport, *ports.start())));
            guesses.extend(EtherType::ALL.map(Match::NotEtherType));
        }
        (&[a, b, c], _) => guesses.push(Match::Vni(u32::from_be_bytes([0, a, b, c]))),
        ([0, 0, 0, 0], _) => guesses.push(Match::ArpProbe),
        _ => guesses.extend(<[u8; 16]>::try_from(start).map(|octets| Match::Target(octets.into()))),
    }
    guesses
}

fn prefixes(leading: &[u8], bits: u32) -> Vec<Match> {
    let nets = [4, 16].into_iter().filter_map(|len| {
        let mut bytes = leading.to_vec();
        bytes.resize(len, 0);
        IpNet::new(address(&bytes)?, bits.try_into().ok()?).ok()
    });
    nets.flat_map(|net| SIDES.map(|side| Match::Prefix(side, net))).collect()
}
