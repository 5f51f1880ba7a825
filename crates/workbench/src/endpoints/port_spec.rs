//! A port as people ask for it.

use std::{fmt, str::FromStr};

use policy::{Protocol, names::looks_like_port_name};

use crate::inventory::PortName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortSpec {
    /// With no protocol, a number is of TCP and a name of any.
    Port(Option<Protocol>, PortName),
    Icmp,
}

impl FromStr for PortSpec {
    type Err = String;

    /// Takes `5432`, `5432/tcp`, `TCP/5432`, a port's name, and `icmp`.
    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("icmp") || text.eq_ignore_ascii_case("icmpv6") {
            return Ok(Self::Icmp);
        }
        let protocol = |text: &str| text.parse().ok();
        let (protocol, port) = match text.split_once('/') {
            None => (None, text),
            Some((port, last)) if protocol(last).is_some() => (protocol(last), port),
            Some((first, port)) if protocol(first).is_some() => (protocol(first), port),
            Some(_) => return Err(format!("{text:?} names none of tcp, udp and sctp, as 5432/tcp does")),
        };
        match port.parse() {
            Ok(number) if !port.starts_with('0') => Ok(Self::Port(protocol, PortName::Number(number))),
            _ if looks_like_port_name(port) => Ok(Self::Port(protocol, PortName::Name(port.into()))),
            _ => Err(format!("{port:?} is neither a port number from 1 to 65535 nor a port's name")),
        }
    }
}

impl PortSpec {
    pub(crate) fn is(&self, protocol: Protocol, number: u16, name: &str) -> bool {
        match self {
            Self::Port(wanted, PortName::Number(port)) => {
                wanted.unwrap_or(Protocol::Tcp) == protocol && *port == number
            }
            Self::Port(wanted, PortName::Name(port)) => {
                wanted.is_none_or(|wanted| wanted == protocol) && port == name
            }
            Self::Icmp => false,
        }
    }
}

impl fmt::Display for PortSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(None, name @ PortName::Name(_)) => name.fmt(f),
            Self::Port(protocol, port) => write!(f, "{}/{port}", protocol.unwrap_or(Protocol::Tcp)),
            Self::Icmp => f.write_str("ICMP"),
        }
    }
}
