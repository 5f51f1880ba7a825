//! Parses attributes with `netlink-packet-netfilter`, which in a few places trusts a nested length
//! and would panic. Those places are checked first.

use netlink_packet_core::{DecodeError, DefaultNla, NlaBuffer, NlasIterator, Parseable};
use netlink_packet_netfilter::nftables::{
    Bitwise, ChainAttribute, Cmp, Expressions, Immediate, Lookup, Meta, Payload, SetAttribute,
    SetElementAttribute, TableAttribute,
};

use super::element::SET_EXPRESSION;
use crate::socket::attribute;

pub(crate) const ELEMENT_EXPRESSION: u16 = 7;

pub(crate) trait Attribute: for<'a> Parseable<NlaBuffer<&'a [u8]>> {
    fn is_safe(_kind: u16, _value: &[u8]) -> bool {
        true
    }

    /// The attribute that may hold a counter, which is left out.
    const COUNTER: Option<u16> = None;
}

/// The attributes of an instruction, if it is a counter.
pub(crate) fn counter(instruction: &[u8]) -> Option<&[u8]> {
    attribute(instruction, 2).filter(|_| attribute(instruction, 1) == Some(b"counter\0"))
}

pub(crate) fn parse<A: Attribute>(bytes: &[u8]) -> Result<Vec<A>, DecodeError> {
    let one = |attribute: NlaBuffer<&[u8]>| match A::is_safe(attribute.kind(), attribute.value()) {
        true => A::parse(&attribute),
        false => Err("an attribute that podfence never writes".into()),
    };
    let is_counter =
        |each: &NlaBuffer<&[u8]>| Some(each.kind()) == A::COUNTER && counter(each.value()).is_some();
    NlasIterator::new(bytes)
        .filter(|each| !each.as_ref().is_ok_and(is_counter))
        .map(|each| one(each?))
        .collect()
}

impl Attribute for TableAttribute {}

impl Attribute for ChainAttribute {}

impl Attribute for SetAttribute {
    const COUNTER: Option<u16> = Some(SET_EXPRESSION);

    fn is_safe(kind: u16, _: &[u8]) -> bool {
        const EXPRESSIONS: [u16; 2] = [17, 18];
        !EXPRESSIONS.contains(&kind)
    }
}

impl Attribute for SetElementAttribute {
    const COUNTER: Option<u16> = Some(ELEMENT_EXPRESSION);

    fn is_safe(kind: u16, value: &[u8]) -> bool {
        const KEY_AND_DATA: [u16; 2] = [1, 2];
        const EXPRESSIONS_AND_KEY_END: [u16; 3] = [7, 10, 11];
        !EXPRESSIONS_AND_KEY_END.contains(&kind) && (!KEY_AND_DATA.contains(&kind) || holds_one(value))
    }
}

impl Attribute for Bitwise {
    fn is_safe(kind: u16, value: &[u8]) -> bool {
        const MASK_XOR_AND_DATA: [u16; 3] = [4, 5, 7];
        !MASK_XOR_AND_DATA.contains(&kind) || holds_one(value)
    }
}

impl Attribute for Cmp {
    fn is_safe(kind: u16, value: &[u8]) -> bool {
        const DATA: u16 = 3;
        kind != DATA || holds_one(value)
    }
}

impl Attribute for Immediate {
    fn is_safe(kind: u16, value: &[u8]) -> bool {
        const DATA: u16 = 2;
        kind != DATA || holds_one(value)
    }
}

impl Attribute for Lookup {}

impl Attribute for Meta {}

impl Attribute for Payload {}

impl Attribute for DefaultNla {}

/// One of a rule's instructions. The crate's own parser prints the whole list for each, in case of an
/// error, which would take most of a read-back's time.
pub(crate) fn expression(bytes: &[u8]) -> Option<Expressions> {
    const NAME: u16 = 1;
    const DATA: u16 = 2;
    let data = attribute(bytes, DATA)?;
    Some(match str::from_utf8(attribute(bytes, NAME)?.strip_suffix(&[0])?).ok()? {
        "bitwise" => Expressions::Bitwise(parse(data).ok()?),
        "cmp" => Expressions::Cmp(parse(data).ok()?),
        "immediate" => Expressions::Immediate(parse(data).ok()?),
        "lookup" => Expressions::Lookup(parse(data).ok()?),
        "meta" => Expressions::Meta(parse(data).ok()?),
        "payload" => Expressions::Payload(parse(data).ok()?),
        name => Expressions::Other { expression_type: name.into(), attributes: parse(data).ok()? },
    })
}

fn holds_one(value: &[u8]) -> bool {
    NlaBuffer::new_checked(value).is_ok()
}
