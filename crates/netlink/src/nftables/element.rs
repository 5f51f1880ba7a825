//! Set declarations and elements on the wire.

use std::{collections::BTreeMap, net::IpAddr};

use netlink_packet_core::DefaultNla;
use netlink_packet_netfilter::nftables::{
    DataAttribute, SetAttribute, SetDescription, SetElementAttribute, SetElementFlags, SetFlags,
};
use nft::{
    Element, Family, Key, METER_MEMORY, METER_SIZE, Priority, RECENT_TIME, SetKind, TaggedPair,
    UNBOUNDED_SIZE, Verdict,
};
use policy::step;

use super::expr::{decode_verdict, encode_verdict, nested};

// `nft`'s numbers for its data types. The kernel only stores them.
const NF_PROTO: u32 = 2;
const ETHER_ADDR: u32 = 9;
const INET_PROTO: u32 = 12;
const INET_SERVICE: u32 = 13;
const IFACE_INDEX: u32 = 20;
const CLASSID: u32 = 23;
const PKT_TYPE: u32 = 31;
const TYPE_BITS: u32 = 6;
pub(crate) const SET_EXPRESSION: u16 = 17;
const DATA_VERDICT: u32 = 0xffff_ff00;

/// The attributes that make a set of this kind, in the order of a dump.
pub(crate) fn declare(kind: SetKind) -> Vec<SetAttribute> {
    let address = |family: Family| family.pick((7, 4), (8, 16));
    let fields: Vec<(u32, u32)> = match kind {
        SetKind::Addresses(family)
        | SetKind::Ranges(family)
        | SetKind::Counted(family)
        | SetKind::Meter(family)
        | SetKind::Verdicts(family) => {
            vec![address(family)]
        }
        SetKind::Pairs(family) => vec![address(family); 2],
        SetKind::Tagged(family) => vec![address(family), address(family), (CLASSID, 4)],
        SetKind::Recent => vec![(INET_PROTO, 1)],
        SetKind::Services(family) => vec![address(family), (INET_PROTO, 4), (INET_SERVICE, 4)],
        SetKind::Interfaces | SetKind::InterfaceVerdicts => vec![(IFACE_INDEX, 4)],
        SetKind::InterfaceServices => vec![(IFACE_INDEX, 4), (INET_PROTO, 4), (INET_SERVICE, 4)],
        SetKind::Bindings(family) => vec![(IFACE_INDEX, 4), address(family)],
        SetKind::Macs => vec![(ETHER_ADDR, 6)],
        SetKind::MacBindings => vec![(IFACE_INDEX, 4), (ETHER_ADDR, 8)],
        SetKind::SourceBindings(family) => vec![(IFACE_INDEX, 4), (ETHER_ADDR, 8), address(family)],
        SetKind::Switch(Key::PacketType) => vec![(PKT_TYPE, 1)],
        SetKind::Switch(_) => vec![(NF_PROTO, 1)],
        SetKind::Foreign => Vec::new(),
    };
    let timeout = |time: std::time::Duration| SetAttribute::Timeout(time.as_secs() * 1000);
    let size = |size| SetAttribute::Description(vec![SetDescription::Size(size)]);
    let dynamic = Some(SetFlags::Timeout | SetFlags::Eval);
    let (flags, rest) = match kind {
        SetKind::Ranges(_) => (Some(SetFlags::Interval), vec![]),
        kind if kind.is_map() => (Some(SetFlags::Map), vec![SetAttribute::DataType(DATA_VERDICT)]),
        SetKind::Switch(_) => (Some(SetFlags::Timeout), vec![]),
        SetKind::Counted(_) => (None, vec![counting()]),
        SetKind::Meter(_) => (dynamic, vec![timeout(METER_MEMORY), size(METER_SIZE)]),
        SetKind::Tagged(_) => (dynamic, vec![size(UNBOUNDED_SIZE)]),
        SetKind::Recent => (dynamic, vec![timeout(RECENT_TIME), size(UNBOUNDED_SIZE)]),
        _ => (None, vec![]),
    };
    let key_type = SetAttribute::KeyType(fields.iter().fold(0, |all, (field, _)| all << TYPE_BITS | field));
    let key_len = SetAttribute::KeyLen(fields.iter().map(|(_, len)| len).sum());
    flags.map(SetAttribute::Flags).into_iter().chain([key_type, key_len]).chain(rest).collect()
}

fn counting() -> SetAttribute {
    SetAttribute::Other(DefaultNla::new(SET_EXPRESSION, nested("counter", &[])))
}

/// The kind of a dumped set. Another size or timeout makes it foreign.
pub(crate) fn recognise(mut dumped: Vec<SetAttribute>, counts: bool) -> SetKind {
    dumped.retain(|attribute| match attribute {
        SetAttribute::Description(limits) => !limits.is_empty(),
        SetAttribute::Flags(_)
        | SetAttribute::KeyType(_)
        | SetAttribute::KeyLen(_)
        | SetAttribute::DataType(_)
        | SetAttribute::Timeout(_)
        | SetAttribute::Expression(_)
        | SetAttribute::ListExpressions(_) => true,
        _ => false,
    });
    dumped.extend(counts.then(counting));
    kinds().find(|kind| declare(*kind) == dumped).unwrap_or(SetKind::Foreign)
}

pub(crate) fn kinds() -> impl Iterator<Item = SetKind> {
    use SetKind::*;
    let of_family =
        [Addresses, Ranges, Pairs, Services, Verdicts, Counted, Meter, Bindings, SourceBindings, Tagged];
    let others = [Interfaces, InterfaceVerdicts, InterfaceServices, Macs, MacBindings, Recent];
    let switches = [Key::Family, Key::PacketType].map(Switch);
    of_family.into_iter().flat_map(|kind| Family::ALL.map(kind)).chain(others).chain(switches)
}

/// One element on the wire. A range is two: its start, and the address after its end.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    key: Vec<u8>,
    ends_range: bool,
    verdict: Option<Verdict>,
}

impl Entry {
    pub fn of(element: Element, verdict: Option<&Verdict>) -> impl Iterator<Item = Self> + use<> {
        let service = |first: Vec<u8>, protocol, port: u16| {
            [&first[..], &[protocol, 0, 0, 0], &port.to_be_bytes(), &[0, 0]].concat()
        };
        let (key, end) = match element {
            Element::Address(address) => (octets(address), None),
            Element::Range(first, last) => (octets(first), step(last, 1)),
            Element::Pair(source, destination) => ([octets(source), octets(destination)].concat(), None),
            Element::Tagged(source, destination, tag) => {
                ([octets(source), octets(destination), tag.0.to_ne_bytes().into()].concat(), None)
            }
            Element::Service(address, protocol, port) => (service(octets(address), protocol, port), None),
            Element::InterfaceService(index, protocol, port) => {
                (service(index.to_ne_bytes().into(), protocol, port), None)
            }
            Element::Binding(index, address) => {
                ([index.to_ne_bytes().into(), octets(address)].concat(), None)
            }
            Element::Mac(mac) => (mac.into(), None),
            Element::MacBinding(index, mac) => ([&index.to_ne_bytes()[..], &mac, &[0, 0]].concat(), None),
            Element::SourceBinding(index, mac, address) => {
                ([&index.to_ne_bytes()[..], &mac, &[0, 0], &octets(address)].concat(), None)
            }
            Element::Interface(index) => (index.to_ne_bytes().into(), None),
            Element::Family(family) => (vec![family_number(family)], None),
        };
        let end = end.map(|end| Self { key: octets(end), ends_range: true, verdict: None });
        [Self { key, ends_range: false, verdict: verdict.cloned() }].into_iter().chain(end)
    }

    /// One for each value that packets can have of a switch's key.
    pub fn all_of(key: Key) -> impl Iterator<Item = Self> {
        let values =
            if key == Key::PacketType { vec![0, 1, 2, 3] } else { Family::ALL.map(family_number).into() };
        values.into_iter().map(|value| Self { key: vec![value], ends_range: false, verdict: None })
    }

    pub fn encode(self) -> Vec<SetElementAttribute> {
        let mut attributes = vec![SetElementAttribute::Key(DataAttribute::Value(self.key))];
        attributes.extend(self.verdict.map(|verdict| SetElementAttribute::Data(encode_verdict(&verdict))));
        attributes
            .extend(self.ends_range.then_some(SetElementAttribute::Flags(SetElementFlags::IntervalEnd)));
        attributes
    }

    /// `None` for what podfence never writes, such as a catch-all.
    pub fn decode(attributes: impl IntoIterator<Item = SetElementAttribute>) -> Option<Self> {
        let mut entry = Self { key: Vec::new(), ends_range: false, verdict: None };
        for attribute in attributes {
            match attribute {
                SetElementAttribute::Key(DataAttribute::Value(key)) => entry.key = key,
                SetElementAttribute::Data(data) => entry.verdict = Some(decode_verdict(&data)?),
                SetElementAttribute::Flags(SetElementFlags::IntervalEnd) => entry.ends_range = true,
                SetElementAttribute::UserData(_) => {}
                _ => return None,
            }
        }
        Some(entry)
    }
}

/// The elements that a dump's entries make, if they fit the kind.
pub(crate) fn assemble(kind: SetKind, mut entries: Vec<Entry>) -> Option<BTreeMap<Element, Option<Verdict>>> {
    if let SetKind::Ranges(family) = kind {
        entries.sort_unstable_by(|a, b| (&a.key, !a.ends_range).cmp(&(&b.key, !b.ends_range)));
        // `nft` opens with an end at address zero, which closes nothing.
        let mut entries = entries
            .into_iter()
            .skip_while(|entry| entry.ends_range && entry.key.iter().all(|byte| *byte == 0));
        let mut ranges = BTreeMap::new();
        while let Some(start) = entries.next() {
            let last = match entries.next() {
                _ if start.ends_range => return None,
                Some(end) if end.ends_range => step(address(&end.key)?, -1)?,
                Some(_) => return None,
                None => address(&vec![0xff; family.pick(4, 16)])?,
            };
            ranges.insert(Element::Range(address(&start.key)?, last), None);
        }
        return Some(ranges);
    }
    let index = |bytes: &[u8]| Some(u32::from_ne_bytes(bytes.try_into().ok()?));
    let padded_mac = |bytes: &[u8]| bytes.strip_suffix(&[0, 0])?.try_into().ok();
    let element = |key: &[u8]| {
        Some(match kind {
            SetKind::Counted(_) | SetKind::Addresses(_) | SetKind::Verdicts(_) => {
                Element::Address(address(key)?)
            }
            SetKind::Pairs(_) => {
                let (source, destination) = key.split_at(key.len() / 2);
                Element::Pair(address(source)?, address(destination)?)
            }
            SetKind::Services(_) | SetKind::InterfaceServices => {
                let (first, &[protocol, 0, 0, 0, high, low, 0, 0]) = key.split_last_chunk()? else {
                    return None;
                };
                let port = u16::from_be_bytes([high, low]);
                match kind {
                    SetKind::Services(_) => Element::Service(address(first)?, protocol, port),
                    _ => Element::InterfaceService(index(first)?, protocol, port),
                }
            }
            SetKind::Interfaces | SetKind::InterfaceVerdicts => Element::Interface(index(key)?),
            SetKind::Bindings(_) => Element::Binding(index(key.get(..4)?)?, address(&key[4..])?),
            SetKind::Macs => Element::Mac(key.try_into().ok()?),
            SetKind::MacBindings => Element::MacBinding(index(key.get(..4)?)?, padded_mac(&key[4..])?),
            SetKind::SourceBindings(_) => Element::SourceBinding(
                index(key.get(..4)?)?,
                padded_mac(key.get(4..12)?)?,
                address(&key[12..])?,
            ),
            SetKind::Meter(_) | SetKind::Switch(_) | SetKind::Tagged(_) | SetKind::Recent => return None,
            SetKind::Ranges(_) | SetKind::Foreign => return None,
        })
    };
    entries.into_iter().map(|entry| Some((element(&entry.key)?, entry.verdict))).collect()
}

/// The key of an element of a [`SetKind::Tagged`].
pub(crate) fn tagged(key: &[u8]) -> Option<TaggedPair> {
    let (addresses, tag) = key.split_last_chunk()?;
    let (source, destination) = addresses.split_at(addresses.len() / 2);
    Some((address(source)?, address(destination)?, Priority(u32::from_ne_bytes(*tag))))
}

pub(crate) fn family_number(family: Family) -> u8 {
    family.pick(2, 10)
}

pub(crate) fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(v4) => v4.octets().into(),
        IpAddr::V6(v6) => v6.octets().into(),
    }
}

pub(crate) fn address(octets: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}
