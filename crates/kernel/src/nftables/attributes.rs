//! Parses attributes with `netlink-packet-netfilter`, which in a few places trusts a nested length
//! and would panic. Those places are checked first.

use netlink_packet_core::{DecodeError, NlaBuffer, NlasIterator, Parseable};
use netlink_packet_netfilter::nftables::{
    ChainAttribute, RuleAttribute, SetAttribute, SetElementAttribute, TableAttribute,
};

pub(super) trait Attribute: for<'a> Parseable<NlaBuffer<&'a [u8]>> {
    fn is_safe(_kind: u16, _value: &[u8]) -> bool {
        true
    }
}

pub(super) fn parse<A: Attribute>(bytes: &[u8]) -> Result<Vec<A>, DecodeError> {
    let one = |attribute: NlaBuffer<&[u8]>| match A::is_safe(attribute.kind(), attribute.value()) {
        true => A::parse(&attribute),
        false => Err("an attribute that podfence never writes".into()),
    };
    NlasIterator::new(bytes).map(|attribute| one(attribute?)).collect()
}

impl Attribute for TableAttribute {}

impl Attribute for ChainAttribute {}

impl Attribute for SetAttribute {
    fn is_safe(kind: u16, _: &[u8]) -> bool {
        const EXPRESSIONS: [u16; 2] = [17, 18];
        !EXPRESSIONS.contains(&kind)
    }
}

impl Attribute for SetElementAttribute {
    fn is_safe(kind: u16, value: &[u8]) -> bool {
        const KEY_AND_DATA: [u16; 2] = [1, 2];
        const EXPRESSIONS_AND_KEY_END: [u16; 3] = [7, 10, 11];
        !EXPRESSIONS_AND_KEY_END.contains(&kind) && (!KEY_AND_DATA.contains(&kind) || holds_one(value))
    }
}

impl Attribute for RuleAttribute {
    fn is_safe(kind: u16, value: &[u8]) -> bool {
        const EXPRESSIONS: u16 = 4;
        kind != EXPRESSIONS || all(value, |_, expression| is_safe_expression(expression))
    }
}

/// An expression is its name and then its own attributes, some of which hold data.
fn is_safe_expression(bytes: &[u8]) -> bool {
    let mut holding_data: &[u16] = &[];
    all(bytes, |kind, value| {
        if kind != 1 {
            return all(value, |kind, value| !holding_data.contains(&kind) || holds_one(value));
        }
        holding_data = match value.split(|byte| *byte == 0).next() {
            Some(b"cmp") => &[3],
            Some(b"bitwise") => &[4, 5, 7],
            Some(b"immediate") => &[2],
            _ => holding_data,
        };
        true
    })
}

fn all(bytes: &[u8], mut holds: impl FnMut(u16, &[u8]) -> bool) -> bool {
    NlasIterator::new(bytes).all(|each| each.is_ok_and(|each| holds(each.kind(), each.value())))
}

fn holds_one(value: &[u8]) -> bool {
    NlaBuffer::new_checked(value).is_ok()
}
