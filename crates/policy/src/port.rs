//! Transport protocols and the ways in which a rule names ports.

use std::ops::RangeInclusive;

use serde::Deserialize;
use strum::{Display, EnumString};

use crate::Name;

/// The protocols that a rule with ports can name. Objects spell them in upper case, and flags in any.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Display, EnumString,
)]
#[serde(rename_all = "UPPERCASE", expecting = "TCP, UDP or SCTP")]
#[strum(serialize_all = "UPPERCASE", ascii_case_insensitive)]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Tcp, Self::Udp, Self::Sctp];

    /// The IP protocol number.
    pub fn number(self) -> u8 {
        match self {
            Self::Tcp => 6,
            Self::Udp => 17,
            Self::Sctp => 132,
        }
    }
}

/// A container port's name. It resolves on the destination pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NamedPort {
    pub protocol: Protocol,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Port {
    /// A protocol without a number is `0..=65535`.
    Numbers(Protocol, RangeInclusive<u16>),
    Named(NamedPort),
}
