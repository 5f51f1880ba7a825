//! What a packet's header says of its part in a connection.

use netlink::LoggedPacket;
use nft::protocol;

const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;
/// Where Linux begins to choose a client's port.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

/// Whether a kernel sends it by itself, so that no program is waiting for it to pass.
pub fn is_noise(packet: &LoggedPacket, is_forged: bool) -> bool {
    // A link that comes up probes for its address before it has one.
    if is_forged && !packet.source.is_unspecified() {
        return false;
    }
    match (packet.protocol, packet.kind) {
        (Some(protocol::IGMP), _) => true,
        // Multicast listeners' reports, and solicitations of routers and neighbours.
        (Some(protocol::ICMPV6), Some(131..=133 | 135 | 143)) => true,
        (Some(protocol::TCP), Some(flags)) => flags & RST != 0,
        _ => false,
    }
}

pub fn may_be_reply(packet: &LoggedPacket) -> bool {
    match (packet.protocol, packet.kind) {
        (Some(protocol::TCP), Some(flags)) => flags & (SYN | ACK) != SYN,
        _ => looks_backwards(packet.source_port, packet.port),
    }
}

/// From a server's port to a client's.
pub fn looks_backwards(source_port: Option<u16>, port: Option<u16>) -> bool {
    source_port.zip(port).is_some_and(|(from, to)| from < FIRST_EPHEMERAL_PORT && to >= FIRST_EPHEMERAL_PORT)
}
