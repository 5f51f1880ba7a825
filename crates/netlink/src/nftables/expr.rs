//! The kernel's rule instructions, and their attributes: see `linux/netfilter/nf_tables.h`.

use std::time::Duration;

use netlink_packet_core::{DefaultNla, Emitable, NLA_TYPE_MASK, Nla};
use netlink_packet_netfilter::nftables::{
    self as wire, Bitwise, ChecksumFlags, Cmp,
    DataAttribute::{self, Value},
    Expressions, Immediate, Lookup, Meta, MetaKey, Operator,
    Payload::{Base, CsumFlags, CsumOffset, CsumType, DestinationRegister, Len, Offset, SourceRegister},
    Register, VerdictAttribute,
};
use nft::{Limit, Name, Verdict};

use crate::socket::{attribute, number, text};

/// Only loads and constants name a register. Everything else reads the first, where each key starts.
const FIRST: Register = Register::Reg1;

const NF_DROP: u32 = 0;
const NF_ACCEPT: u32 = 1;
const CT_DIRECTION_REPLY: u8 = 1;
const DYNSET_UPDATE: u32 = 1;
const LIMIT_INVERTED: u32 = 1;
const LOOKUP_INVERTED: u32 = 1;
pub(crate) const OBJECT_COUNTER: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Expr {
    Meta(MetaKey, Register),
    Payload {
        base: u32,
        offset: u32,
        len: u32,
        into: Register,
    },
    /// Writes to the packet, and mends a checksum: its type, its offset and the flags.
    Mangle {
        base: u32,
        offset: u32,
        len: u32,
        checksum: [u32; 3],
    },
    Value(Vec<u8>),
    /// Overwrites a word that has been loaded.
    Constant(u32, Register),
    Conntrack {
        key: u32,
    },
    /// Of the reply's tuple.
    ConntrackReply {
        key: u32,
    },
    NoTrack,
    Update(Name, Option<Duration>),
    Fib {
        result: u32,
        flags: u32,
    },
    Mask(Vec<u8>),
    Compare(Operator, Vec<u8>),
    Lookup(Name),
    InvertedLookup(Name),
    VerdictLookup(Name),
    Verdict(Verdict),
    Reject {
        kind: u32,
        code: Option<u8>,
    },
    Over(Limit),
    MeterOver(Name, Limit),
    Log {
        group: u16,
        prefix: String,
    },
    Counter(Name),
}

impl Expr {
    pub fn encode(&self) -> Expressions {
        let value = |bytes: &[u8]| Value(bytes.to_vec());
        let lookup = |set: &Name| vec![Lookup::Set(set.to_string()), Lookup::SourceRegister(FIRST)];
        let word = |word: u32| word.to_be_bytes().to_vec();
        match self {
            Self::Meta(key, into) => {
                Expressions::Meta(vec![Meta::Key(*key), Meta::DestinationRegister(*into)])
            }
            &Self::Payload { base, offset, len, into } => {
                Expressions::Payload(vec![DestinationRegister(into), Base(base), Offset(offset), Len(len)])
            }
            &Self::Mangle { base, offset, len, checksum: [kind, at, flags] } => Expressions::Payload(vec![
                SourceRegister(FIRST),
                Base(base),
                Offset(offset),
                Len(len),
                CsumType(kind.into()),
                CsumOffset(at),
                CsumFlags(ChecksumFlags::from_bits_retain(flags)),
            ]),
            Self::Value(bytes) => Expressions::Immediate(vec![
                Immediate::DestinationRegister(FIRST),
                Immediate::Data(value(bytes)),
            ]),
            Self::Constant(number, register) => Expressions::Bitwise(vec![
                Bitwise::SourceRegister(*register),
                Bitwise::DestinationRegister(*register),
                Bitwise::Length(4),
                Bitwise::Mask(value(&[0; 4])),
                Bitwise::Xor(value(&number.to_ne_bytes())),
            ]),
            Self::Mask(mask) => Expressions::Bitwise(vec![
                Bitwise::SourceRegister(FIRST),
                Bitwise::DestinationRegister(FIRST),
                Bitwise::Length(mask.len() as u32),
                Bitwise::Mask(value(mask)),
                Bitwise::Xor(value(&vec![0; mask.len()])),
            ]),
            Self::Compare(operator, bytes) => Expressions::Cmp(vec![
                Cmp::SourceRegister(FIRST),
                Cmp::Op(*operator),
                Cmp::Data(value(bytes)),
            ]),
            Self::Lookup(set) => Expressions::Lookup(lookup(set)),
            Self::InvertedLookup(set) => {
                Expressions::Lookup([lookup(set), vec![Lookup::Flags(LOOKUP_INVERTED)]].concat())
            }
            Self::VerdictLookup(map) => Expressions::Lookup(
                [lookup(map), vec![Lookup::DestinationRegister(Register::Verdict)]].concat(),
            ),
            Self::Verdict(verdict) => Expressions::Immediate(vec![
                Immediate::DestinationRegister(Register::Verdict),
                Immediate::Data(encode_verdict(verdict)),
            ]),
            Self::Over(limit) => raw("limit", limit_values(*limit)),
            Self::MeterOver(meter, limit) => {
                dynset(meter, None, Some(nested("limit", &numbered(limit_values(*limit)))))
            }
            Self::Update(set, time) => dynset(set, *time, None),
            Self::NoTrack => raw("notrack", []),
            Self::ConntrackReply { key } => {
                raw("ct", [word(FIRST.into()), word(*key), vec![CT_DIRECTION_REPLY]])
            }
            Self::Log { group, prefix } => raw("log", [group.to_be_bytes().into(), terminated(prefix)]),
            Self::Counter(name) => raw("objref", [word(OBJECT_COUNTER), terminated(name)]),
            Self::Conntrack { key } => raw("ct", [word(FIRST.into()), word(*key)]),
            Self::Fib { result, flags } => raw("fib", [word(FIRST.into()), word(*result), word(*flags)]),
            Self::Reject { kind, code } => {
                raw("reject", [word(*kind)].into_iter().chain(code.map(|code| vec![code])))
            }
        }
    }

    /// `None` unless the instruction is exactly one that [`Expr::encode`] can write.
    pub fn decode(mut dumped: Expressions) -> Option<Self> {
        // The kernel spells out two defaults, and writes some attributes out of order.
        match &mut dumped {
            Expressions::Bitwise(attributes) => attributes.retain(|attribute| *attribute != Bitwise::Op(0)),
            Expressions::Lookup(attributes) => attributes.retain(|attribute| *attribute != Lookup::Flags(0)),
            Expressions::Other { attributes, .. } => {
                attributes.sort_by_key(|each| each.kind() & NLA_TYPE_MASK)
            }
            _ => {}
        }
        let guess = match &dumped {
            Expressions::Meta(all) if let [Meta::Key(key), Meta::DestinationRegister(into)] = all[..] => {
                Self::Meta(key, into)
            }
            Expressions::Payload(all)
                if let [DestinationRegister(into), Base(base), Offset(offset), Len(len)] = all[..] =>
            {
                Self::Payload { base, offset, len, into }
            }
            Expressions::Payload(all)
                if let [
                    _,
                    Base(base),
                    Offset(offset),
                    Len(len),
                    CsumType(kind),
                    CsumOffset(at),
                    CsumFlags(flags),
                ] = all[..] =>
            {
                Self::Mangle { base, offset, len, checksum: [kind.into(), at, flags.bits()] }
            }
            Expressions::Bitwise(all)
                if let [Bitwise::SourceRegister(register), .., Bitwise::Xor(Value(bytes))] = &all[..]
                    && bytes.iter().any(|byte| *byte != 0) =>
            {
                Self::Constant(u32::from_ne_bytes(bytes[..].try_into().ok()?), *register)
            }
            Expressions::Bitwise(all) if let [.., Bitwise::Mask(Value(mask)), _] = &all[..] => {
                Self::Mask(mask.clone())
            }
            Expressions::Cmp(all) if let [_, Cmp::Op(operator), Cmp::Data(Value(bytes))] = &all[..] => {
                Self::Compare(*operator, bytes.clone())
            }
            Expressions::Lookup(all) if let [Lookup::Set(set), _] = &all[..] => {
                Self::Lookup(set.as_str().into())
            }
            Expressions::Lookup(all) if let [Lookup::Set(set), _, Lookup::Flags(_)] = &all[..] => {
                Self::InvertedLookup(set.as_str().into())
            }
            Expressions::Lookup(all) if let [Lookup::Set(map), _, _] = &all[..] => {
                Self::VerdictLookup(map.as_str().into())
            }
            Expressions::Immediate(all) if let [_, Immediate::Data(Value(bytes))] = &all[..] => {
                Self::Value(bytes.clone())
            }
            Expressions::Immediate(all) if let [_, Immediate::Data(data)] = &all[..] => {
                Self::Verdict(decode_verdict(data)?)
            }
            Expressions::Other { expression_type, attributes } => {
                let values: Vec<_> = attributes.iter().map(value_of).collect();
                let word = |index: usize| Some(u32::from_be_bytes(values.get(index)?[..].try_into().ok()?));
                match expression_type.as_str() {
                    "notrack" => Self::NoTrack,
                    "ct" if values.len() == 3 => Self::ConntrackReply { key: word(1)? },
                    "ct" => Self::Conntrack { key: word(1)? },
                    "fib" => Self::Fib { result: word(1)?, flags: word(2)? },
                    "limit" => Self::Over(limit_of(&emitted(attributes))?),
                    "dynset" if values.len() == 5 => {
                        let time = Duration::from_millis(u64::from_be_bytes(values[3][..].try_into().ok()?));
                        Self::Update(text(&values[0]).into(), Some(time).filter(|time| !time.is_zero()))
                    }
                    "dynset" => Self::MeterOver(
                        text(values.first()?).into(),
                        limit_of(attribute(values.get(4)?, 2)?)?,
                    ),
                    "log" => Self::Log {
                        group: u16::from_be_bytes(values.first()?[..].try_into().ok()?),
                        prefix: text(values.get(1)?),
                    },
                    "objref" => Self::Counter(text(values.get(1)?).into()),
                    "reject" => Self::Reject {
                        kind: word(0)?,
                        code: values.get(1).and_then(|code| code.first().copied()),
                    },
                    _ => return None,
                }
            }
            _ => return None,
        };
        (guess.encode() == dumped).then_some(guess)
    }
}

/// An instruction that `netlink-packet-netfilter` has no type for. The attributes of each of
/// these are numbered from 1.
fn raw(name: &str, values: impl IntoIterator<Item = Vec<u8>>) -> Expressions {
    Expressions::Other { expression_type: name.into(), attributes: numbered(values) }
}

fn dynset(set: &str, time: Option<Duration>, instruction: Option<Vec<u8>>) -> Expressions {
    let word = |word: u32| word.to_be_bytes().to_vec();
    let milliseconds = time.unwrap_or_default().as_millis() as u64;
    let first = [
        (1, terminated(set)),
        (3, word(DYNSET_UPDATE)),
        (4, word(FIRST.into())),
        (6, milliseconds.to_be_bytes().into()),
    ];
    let all = first.into_iter().chain(instruction.map(|bytes| (7, bytes))).chain([(9, word(0))]);
    let attributes = all.map(|(kind, value)| DefaultNla::new(kind, value)).collect();
    Expressions::Other { expression_type: "dynset".into(), attributes }
}

pub(crate) fn numbered(values: impl IntoIterator<Item = Vec<u8>>) -> Vec<DefaultNla> {
    (1..).zip(values).map(|(kind, value)| DefaultNla::new(kind, value)).collect()
}

/// An instruction as the value of an attribute.
pub(crate) fn nested(name: &str, attributes: &[DefaultNla]) -> Vec<u8> {
    emitted(&numbered([terminated(name), emitted(attributes)]))
}

fn emitted(attributes: &[DefaultNla]) -> Vec<u8> {
    let mut bytes = vec![0; attributes.buffer_len()];
    attributes.emit(&mut bytes);
    bytes
}

pub(crate) fn terminated(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0]].concat()
}

/// The rate, its unit of one second, the burst, that it counts packets, and the flags.
fn limit_values(Limit { per_second, burst }: Limit) -> [Vec<u8>; 5] {
    let [rate, unit] = [per_second.into(), 1_u64].map(|number| number.to_be_bytes().into());
    [rate, unit, burst.to_be_bytes().into(), vec![0; 4], LIMIT_INVERTED.to_be_bytes().into()]
}

fn limit_of(attributes: &[u8]) -> Option<Limit> {
    let per_second = u64::from_be_bytes(number(attributes, 1)?).try_into().ok()?;
    Some(Limit { per_second, burst: u32::from_be_bytes(number(attributes, 3)?) })
}

fn value_of(attribute: &DefaultNla) -> Vec<u8> {
    let mut value = vec![0; attribute.value_len()];
    attribute.emit_value(&mut value);
    value
}

pub(crate) fn encode_verdict(verdict: &Verdict) -> DataAttribute {
    let code = match verdict {
        Verdict::Accept => wire::Verdict::Other(NF_ACCEPT),
        Verdict::Drop => wire::Verdict::Other(NF_DROP),
        Verdict::Continue => wire::Verdict::Continue,
        Verdict::Return => wire::Verdict::Return,
        Verdict::Jump(_) => wire::Verdict::Jump,
        Verdict::Goto(_) => wire::Verdict::Goto,
    };
    let chain = verdict.target().map(|chain| VerdictAttribute::Chain(chain.to_string()));
    DataAttribute::Verdict([VerdictAttribute::Code(code)].into_iter().chain(chain).collect())
}

pub(crate) fn decode_verdict(data: &DataAttribute) -> Option<Verdict> {
    use VerdictAttribute::{Chain, Code};
    let DataAttribute::Verdict(attributes) = data else { return None };
    Some(match &attributes[..] {
        [Code(wire::Verdict::Other(NF_ACCEPT))] => Verdict::Accept,
        [Code(wire::Verdict::Other(NF_DROP))] => Verdict::Drop,
        [Code(wire::Verdict::Continue)] => Verdict::Continue,
        [Code(wire::Verdict::Return)] => Verdict::Return,
        [Code(wire::Verdict::Jump), Chain(chain)] => Verdict::Jump(chain.as_str().into()),
        [Code(wire::Verdict::Goto), Chain(chain)] => Verdict::Goto(chain.as_str().into()),
        _ => return None,
    })
}
