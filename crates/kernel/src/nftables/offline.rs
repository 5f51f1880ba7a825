//! The wire format with no socket, for the fuzzer and for the tests of what it has found.

use nft::Op;

use super::{attributes::parse, element, encode, inet, monitor::Commits, read, state, survey};
use crate::{
    Flow,
    netfilter::{Answer, read_datagram, serialize},
};

const TABLE: &str = "podfence";

/// Gives a datagram to every reader of the kernel's replies. None may panic.
pub fn decode(datagram: &[u8]) {
    _ = Commits::new(TABLE).read(datagram);
    _ = read_datagram(datagram, &mut Answer::default(), &mut |_, payload| {
        let attributes = payload.get(4..).unwrap_or_default();
        _ = (Flow::parse(payload), survey::other_chain(payload));
        _ = (parse(attributes).map(read::chain), read::rule(attributes, None), read::declaration(attributes));
        _ = (state::named_count(attributes), crate::log::parse(payload));
        for kind in element::kinds() {
            let mut entries = Vec::new();
            _ = read::split(attributes, |bytes| {
                entries.extend((state::element_count(bytes), read::entry(bytes)).1)
            });
            _ = element::assemble(kind, entries);
        }
    });
}

/// The messages of a step, which look much like those of a dump.
pub fn encode(op: &Op) -> Vec<Vec<u8>> {
    let bytes = |(message, flags)| {
        let mut bytes = Vec::new();
        serialize(inet(message), flags, 0, &mut bytes);
        bytes
    };
    encode::units(TABLE, op).flatten().map(bytes).collect()
}
