//! The wire format with no socket, for the fuzzer and for the tests of what it has found.

use nft::{Op, TableId};

use crate::{
    Flow,
    nftables::{attributes::parse, element, encode, monitor::Commits, probe, read, stateful},
    socket::{Response, read_datagram, serialize},
};

const TABLE: TableId = TableId::inet("podfence");

/// Gives a datagram to every reader of the kernel's replies. None may panic.
pub fn decode(datagram: &[u8]) {
    _ = Commits::new(vec![TABLE]).read(datagram);
    _ = read_datagram(datagram, &mut Response::default(), &mut |payload| {
        let attributes = payload.get(4..).unwrap_or_default();
        _ = (Flow::parse(payload), probe::other_chain(payload));
        _ = (
            parse(attributes).map(read::chain),
            read::rule(TABLE.family, attributes, None),
            read::declaration(attributes),
        );
        _ = (crate::links::link(payload), crate::links::address_of(payload));
        _ = crate::routes::Route::parse(payload);
        _ = (read::named_count(attributes), crate::nflog::parse(payload), crate::nflog::logged(payload));
        for kind in element::kinds() {
            let mut entries = Vec::new();
            _ = read::split(attributes, |bytes| {
                entries.extend((stateful::element_count(bytes), read::entry(bytes)).1)
            });
            _ = element::assemble(kind, entries);
        }
    });
}

/// The messages of a step, which look much like those of a dump.
pub fn encode(op: &Op) -> Vec<Vec<u8>> {
    let bytes = |(message, flags)| {
        let mut bytes = Vec::new();
        serialize(encode::in_family(TABLE.family, message), flags, 0, &mut bytes);
        bytes
    };
    encode::units(TABLE, op).flatten().map(bytes).collect()
}
