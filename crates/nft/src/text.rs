//! The syntax that `nft -f` reads.

use std::{
    fmt::{self, Display, Formatter},
    net::IpAddr,
};

use ipnet::IpNet;

use crate::{
    Base, Chain, Element, Family, Key, METER_MEMORY, METER_SIZE, RECENT_TIME, Rule, Set, SetKind, Table,
    TableId, UNBOUNDED_SIZE, rule::protocol_text,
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
        kind if kind.is_map() => writeln!(f, "\tmap {name} {{\n\t\ttype {key} : verdict")?,
        SetKind::Ranges(_) => writeln!(f, "\tset {name} {{\n\t\ttype {key}\n\t\tflags interval")?,
        SetKind::Counted(_) => writeln!(f, "\tset {name} {{\n\t\ttype {key}\n\t\tcounter")?,
        SetKind::Switch(_) => writeln!(f, "\tset {name} {{\n\t\ttype {key}\n\t\tflags timeout")?,
        SetKind::Meter(_) => {
            writeln!(f, "\tset {name} {{\n\t\ttype {key}\n\t\tsize {METER_SIZE}")?;
            writeln!(f, "\t\tflags dynamic,timeout\n\t\ttimeout {}s", METER_MEMORY.as_secs())?;
        }
        SetKind::Tagged(_) | SetKind::Recent => {
            writeln!(
                f,
                "\tset {name} {{\n\t\ttype {key}\n\t\tsize {UNBOUNDED_SIZE}\n\t\tflags dynamic,timeout"
            )?;
            if set.kind == SetKind::Recent {
                writeln!(f, "\t\ttimeout {}s", RECENT_TIME.as_secs())?;
            }
        }
        _ => writeln!(f, "\tset {name} {{\n\t\ttype {key}")?,
    }
    if !set.elements.is_empty() {
        writeln!(f, "\t\telements = {{")?;
        for (element, verdict) in set.elements.iter() {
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
    if let Some((kind, hook, priority)) = chain.base.and_then(Base::declaration) {
        writeln!(f, "\t\ttype {kind} hook {hook} priority {priority}; policy accept;")?;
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
        write!(f, "{}", self.action)?;
        self.comment.iter().try_for_each(|comment| write!(f, " comment \"{}\"", comment.as_str()))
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
            Self::Tagged(source, destination, tag) => write!(f, "{source} . {destination} . {tag}"),
            Self::Service(address, protocol, port) => {
                write!(f, "{address} . {} . {port}", protocol_text(protocol))
            }
            Self::Interface(index) => write!(f, "{index}"),
            Self::InterfaceService(index, protocol, port) => {
                write!(f, "{index} . {} . {port}", protocol_text(protocol))
            }
            Self::Binding(index, address) => write!(f, "{index} . {address}"),
            Self::Mac(mac) => f.write_str(&mac.map(|byte| format!("{byte:02x}")).join(":")),
            Self::MacBinding(index, mac) => write!(f, "{index} . {}", Self::Mac(mac)),
            Self::SourceBinding(index, mac, address) => write!(f, "{index} . {} . {address}", Self::Mac(mac)),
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
            Self::Tagged(family) => vec![address(family), address(family), "classid"],
            Self::Recent => vec!["inet_proto"],
            Self::Services(family) => vec![address(family), "inet_proto", "inet_service"],
            Self::Interfaces | Self::InterfaceVerdicts => vec!["iface_index"],
            Self::InterfaceServices => vec!["iface_index", "inet_proto", "inet_service"],
            Self::Bindings(family) => vec!["iface_index", address(family)],
            Self::Macs => vec!["ether_addr"],
            Self::MacBindings => vec!["iface_index", "ether_addr"],
            Self::SourceBindings(family) => vec!["iface_index", "ether_addr", address(family)],
            Self::Switch(Key::PacketType) => vec!["pkt_type"],
            Self::Switch(_) => vec!["nf_proto"],
            Self::Foreign => vec!["unknown"],
        }
    }
}
