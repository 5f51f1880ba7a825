//! The syntax that `nft -f` reads.

use std::{
    fmt::{self, Display, Formatter},
    net::IpAddr,
    ops::RangeInclusive,
};

use ipnet::IpNet;

use crate::{
    Action, AddressType, Base, Chain, Element, Family, Hook, Key, LEASE, Limit, METER_MEMORY, METER_SIZE,
    Match, Rule, Set, SetKind, Side, Table, TableId, Transport, Verdict, protocol,
};

impl Table {
    pub fn text(&self, id: TableId) -> impl Display {
        fmt::from_fn(move |f| {
            writeln!(f, "table {id} {{")?;
            for name in &self.counters {
                writeln!(f, "\tcounter {name} {{\n\t}}")?;
            }
            for (name, set) in &self.sets {
                write_set(f, name, set)?;
            }
            for (name, chain) in self.chains_in_order() {
                write_chain(f, name, chain)?;
            }
            writeln!(f, "}}")
        })
    }
}

fn write_set(f: &mut Formatter<'_>, name: &str, set: &Set) -> fmt::Result {
    let key = set.kind.type_names().join(" . ");
    match set.kind {
        SetKind::Verdicts(_) => writeln!(f, "\tmap {name} {{\n\t\ttype {key} : verdict")?,
        SetKind::Ranges(_) => writeln!(f, "\tset {name} {{\n\t\ttype {key}\n\t\tflags interval")?,
        SetKind::Lease => writeln!(f, "\tset {name} {{\n\t\ttype {key}\n\t\ttimeout {}s", LEASE.as_secs())?,
        SetKind::Counted(_) => writeln!(f, "\tset {name} {{\n\t\ttype {key}\n\t\tcounter")?,
        SetKind::Switch => writeln!(f, "\tset {name} {{\n\t\ttype {key}\n\t\tflags timeout")?,
        SetKind::Meter(_) => {
            writeln!(f, "\tset {name} {{\n\t\ttype {key}\n\t\tsize {METER_SIZE}")?;
            writeln!(f, "\t\tflags dynamic,timeout\n\t\ttimeout {}s", METER_MEMORY.as_secs())?;
        }
        _ => writeln!(f, "\tset {name} {{\n\t\ttype {key}")?,
    }
    if !set.elements.is_empty() {
        writeln!(f, "\t\telements = {{")?;
        for (element, verdict) in &set.elements {
            match verdict {
                Some(verdict) => writeln!(f, "\t\t\t{element} : {verdict},")?,
                None => writeln!(f, "\t\t\t{element},")?,
            }
        }
        writeln!(f, "\t\t}}")?;
    }
    writeln!(f, "\t}}")
}

fn write_chain(f: &mut Formatter<'_>, name: &str, chain: &Chain) -> fmt::Result {
    writeln!(f, "\tchain {name} {{")?;
    if let Some(Base::Filter(hook, priority)) = chain.base {
        writeln!(f, "\t\ttype filter hook {} priority {priority}; policy accept;", hook.keyword())?;
    }
    for rule in &chain.rules {
        writeln!(f, "\t\t{rule}")?;
    }
    writeln!(f, "\t}}")
}

impl Display for Rule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for condition in &self.matches {
            write!(f, "{condition} ")?;
        }
        self.counter.iter().try_for_each(|name| write!(f, "counter name \"{name}\" "))?;
        match &self.action {
            Action::Verdict(verdict) => write!(f, "{verdict}")?,
            Action::Map(key, map) => write!(f, "{key} vmap @{map}")?,
            Action::Reset => f.write_str("reject with tcp reset")?,
            Action::Reject => f.write_str("reject")?,
            Action::Log(group, prefix) => write!(f, "log prefix \"{}\" group {group}", prefix.as_str())?,
            Action::Foreign => f.write_str("# a rule that podfence did not write")?,
        }
        match &self.comment {
            Some(comment) => write!(f, " comment \"{}\"", comment.as_str()),
            None => Ok(()),
        }
    }
}

impl Display for Match {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Established => f.write_str("ct state established,related"),
            Self::Translated => f.write_str("ct status dnat"),
            Self::Marked(bits) => write!(f, "ct mark & {bits:#010x} != 0"),
            Self::Protocol(number) => write!(f, "meta l4proto {}", protocol_text(*number)),
            Self::Port(transport, ports) => write!(f, "{} dport {}", transport.keyword(), range(ports)),
            Self::IcmpType(family, types) => write!(f, "{} type {}", family.icmp_keyword(), range(types)),
            Self::HopLimit(hops) => write!(f, "ip6 hoplimit {hops}"),
            Self::Prefix(side, net) => write!(f, "{} {net}", Key::Address(Family::of(net.addr()), *side)),
            Self::AddressType(side, kind) => write!(f, "fib {} type {}", side.keyword(), kind.keyword()),
            Self::NotAddressType(side, kind) => {
                write!(f, "fib {} type != {}", side.keyword(), kind.keyword())
            }
            Self::NoReversePath => f.write_str("fib saddr . iif oif missing"),
            Self::NoInput => f.write_str("iif 0"),
            Self::BroadcastFrame => f.write_str("meta pkttype broadcast"),
            Self::In(key, set) => write!(f, "{key} @{set}"),
            Self::Over(limit) => limit.fmt(f),
            Self::MeterOver(key, meter, limit) => write!(f, "update @{meter} {{ {key} {limit} }}"),
        }
    }
}

impl Display for Limit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "limit rate over {}/second burst {} packets", self.per_second, self.burst)
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Address(family, side) => write!(f, "{} {}", family.keyword(), side.keyword()),
            Self::Pair(family) => write!(f, "{0} saddr . {0} daddr", family.keyword()),
            Self::Service(family) => write!(f, "{} daddr . meta l4proto . th dport", family.keyword()),
            Self::Interface(side) => f.write_str(side.pick("iif", "oif")),
            Self::Family => f.write_str("meta nfproto"),
        }
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.keyword())?;
        self.target().map_or(Ok(()), |chain| write!(f, " {chain}"))
    }
}

impl Display for Element {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Address(address) => write!(f, "{address}"),
            Self::Range(first, last) => match as_prefix(first, last) {
                Some(net) => write!(f, "{net}"),
                None => write!(f, "{first}-{last}"),
            },
            Self::Pair(source, destination) => write!(f, "{source} . {destination}"),
            Self::Service(address, protocol, port) => {
                write!(f, "{address} . {} . {port}", protocol_text(protocol))
            }
            Self::Interface(index) => write!(f, "{index}"),
            Self::Family(family) => f.write_str(family.pick("ipv4", "ipv6")),
        }
    }
}

fn as_prefix(first: IpAddr, last: IpAddr) -> Option<IpNet> {
    let length = match (first, last) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        _ => return None,
    };
    let net = IpNet::new(first, length.try_into().ok()?).ok()?;
    (net.network() == first && net.broadcast() == last).then_some(net)
}

fn range<T: Display + PartialEq>(range: &RangeInclusive<T>) -> String {
    let (start, end) = (range.start(), range.end());
    if start == end { start.to_string() } else { format!("{start}-{end}") }
}

fn protocol_text(number: u8) -> String {
    match Transport::ALL.into_iter().find(|transport| transport.number() == number) {
        Some(transport) => transport.keyword().into(),
        None if number == protocol::IGMP => "igmp".into(),
        None => number.to_string(),
    }
}

// The keywords below are shared with the JSON syntax.

impl Family {
    pub(crate) fn keyword(self) -> &'static str {
        self.pick("ip", "ip6")
    }

    pub(crate) fn icmp_keyword(self) -> &'static str {
        self.pick("icmp", "icmpv6")
    }
}

impl Side {
    pub(crate) fn keyword(self) -> &'static str {
        self.pick("saddr", "daddr")
    }
}

impl Transport {
    pub(crate) fn keyword(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        }
    }
}

impl AddressType {
    pub(crate) fn keyword(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Broadcast => "broadcast",
        }
    }
}

impl Hook {
    pub(crate) fn keyword(self) -> &'static str {
        match self {
            Self::Prerouting => "prerouting",
            Self::Input => "input",
            Self::Forward => "forward",
            Self::Output => "output",
            Self::Postrouting => "postrouting",
        }
    }
}

impl Verdict {
    pub(crate) fn keyword(&self) -> &'static str {
        match self {
            Self::Accept => "accept",
            Self::Drop => "drop",
            Self::Continue => "continue",
            Self::Return => "return",
            Self::Jump(_) => "jump",
            Self::Goto(_) => "goto",
        }
    }
}

impl SetKind {
    pub(crate) fn type_names(self) -> Vec<&'static str> {
        let address = |family: Family| family.pick("ipv4_addr", "ipv6_addr");
        match self {
            Self::Addresses(family)
            | Self::Ranges(family)
            | Self::Counted(family)
            | Self::Meter(family)
            | Self::Verdicts(family) => vec![address(family)],
            Self::Pairs(family) => vec![address(family); 2],
            Self::Services(family) => vec![address(family), "inet_proto", "inet_service"],
            Self::Interfaces => vec!["iface_index"],
            Self::Switch | Self::Lease => vec!["nf_proto"],
            Self::Foreign => vec!["unknown"],
        }
    }
}
