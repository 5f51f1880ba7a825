//! What the table and the agent agree on for domain rules. A running node's table keeps all of it across upgrades.
//!
//! The agent opens an address with no commit, since that would wait for every other commit on the node and
//! interrupt other programs' dumps. It sends an empty datagram from the address to the pod, with a pattern's
//! [`tag`] as its priority and a timeout as its port. A rule puts that into a set, and drops it.

use std::time::Duration;

use nft::{Family, Name, Priority};
use policy::DomainPattern;
use sha2::{Digest as _, Sha256};

pub const PORT: u16 = 53;
pub const NFLOG_GROUP: u16 = 20245;
/// Counts the packets that were too many or too large to be logged. They pass, and open nothing.
pub const OVER_RATE: &str = "dns_over_rate";

/// That of an answer which the agent sends on.
pub const RESENT: Priority = Priority(0x7066_0053);
/// Every datagram for the table has this bit in its priority.
pub const COMMAND: Priority = Priority(0x8000_0000);

/// A datagram to this port has answers held for [`HOLDING_TIME`].
pub const HOLD_PORT: u16 = 20300;
pub const HOLDING_TIME: Duration = Duration::from_millis(600);
/// One to this port ends that after [`RELEASE_TIME`].
pub const RELEASE_PORT: u16 = 20301;
pub const RELEASE_TIME: Duration = Duration::from_millis(20);
/// One to this port has an address known and not opened.
pub const KNOWN_PORT: u16 = 20302;

pub const FORGERY_PERIOD: Duration = Duration::from_millis(100);

/// The prefix of a logged packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
pub enum Logged {
    #[strum(to_string = "podfence question")]
    Question,
    #[strum(to_string = "podfence answer")]
    Answer,
    /// It has been dropped, and the agent is to send it on.
    #[strum(to_string = "podfence held answer")]
    HeldAnswer,
    /// A pause or audit mode is letting a forged packet from port 53 through, which will look like any answer. One
    /// is logged at least every [`FORGERY_PERIOD`] while that goes on.
    #[strum(to_string = "podfence forged answer")]
    ForgedAnswer,
}

/// The ports that open an address, each with its time, the shortest first.
///
/// Each time is a little less than twice the last. So for any sum of a TTL and 30 s, one lies between that and
/// twice that, with a second to spare at each end.
pub fn timeouts() -> impl DoubleEndedIterator<Item = (u16, Duration)> {
    (0..16).map(|step| (KNOWN_PORT + 1 + step, Duration::from_secs((26 << step) + 3)))
}

/// What stands for a pattern in the sets.
pub fn tag(pattern: &DomainPattern) -> Priority {
    let digest = Sha256::digest(pattern.as_str());
    Priority(u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]) | COMMAND.0)
}

/// Each pod's address, with an address that it was given and the tag of a pattern that the name matched.
pub fn open_set(family: Family) -> Name {
    family.pick("dns_open4", "dns_open6").into()
}

/// The same with no timeouts, for as long as a connection may rest on them. No rule looks it up: it tells the
/// next agent which open connections a domain rule has admitted.
pub fn known_set(family: Family) -> Name {
    family.pick("dns_known4", "dns_known6").into()
}
