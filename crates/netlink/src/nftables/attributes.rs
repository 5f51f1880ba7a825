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
    /// The attributes that must hold a nested one.
    const NESTED: &[u16] = &[];
    /// Those that podfence never writes, and the crate cannot parse safely.
    const REFUSED: &[u16] = &[];
    /// The attribute that may hold a counter, which is left out.
    const COUNTER: Option<u16> = None;
}

/// The attributes of an instruction, if it is a counter.
pub(crate) fn counter(instruction: &[u8]) -> Option<&[u8]> {
    attribute(instruction, 2).filter(|_| attribute(instruction, 1) == Some(b"counter\0"))
}

pub(crate) fn parse<A: Attribute>(bytes: &[u8]) -> Result<Vec<A>, DecodeError> {
    let one = |attribute: NlaBuffer<&[u8]>| {
        let (kind, is_nested) = (attribute.kind(), NlaBuffer::new_checked(attribute.value()).is_ok());
        if A::REFUSED.contains(&kind) || A::NESTED.contains(&kind) && !is_nested {
            return Err("an attribute that podfence never writes".into());
        }
        A::parse(&attribute)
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
    const REFUSED: &[u16] = &[17, 18]; // expressions
}

impl Attribute for SetElementAttribute {
    const COUNTER: Option<u16> = Some(ELEMENT_EXPRESSION);
    const NESTED: &[u16] = &[1, 2]; // key, data
    const REFUSED: &[u16] = &[7, 10, 11]; // expression, end of key, expressions
}

impl Attribute for Bitwise {
    const NESTED: &[u16] = &[4, 5, 7]; // mask, xor, data
}

impl Attribute for Cmp {
    const NESTED: &[u16] = &[3]; // data
}

impl Attribute for Immediate {
    const NESTED: &[u16] = &[2]; // data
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
    let data = attribute(bytes, DATA).unwrap_or_default();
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
