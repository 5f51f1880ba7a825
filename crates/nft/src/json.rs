//! The syntax that `nft -j -f` reads: see libnftables-json(5).
//!
//! The `nftables` crate's types are not used, because they cannot declare a verdict map or a
//! set of interface indexes.

use std::{ops::RangeInclusive, time::Duration};

use serde_json::{Value, json};

use crate::{
    Action, Base, Element, Family, Key, Limit, METER_MEMORY, METER_SIZE, Match, RECENT_TIME, Rule, Set,
    SetKind, Side, Table, TableId, UNBOUNDED_SIZE, Verdict,
};

pub fn json<'a>(tables: impl IntoIterator<Item = (TableId, &'a Table)>) -> Value {
    json!({"nftables": Value::from_iter(tables.into_iter().flat_map(|(id, table)| table.objects(id)))})
}

impl Table {
    /// Each follows those that it refers to.
    fn objects(&self, TableId { family, name }: TableId) -> Vec<Value> {
        let object = |kind: &str, mut body: Value| {
            body["family"] = family.to_string().into();
            body["table"] = name.into();
            json!({ kind: body })
        };
        let mut objects = vec![json!({"table": {"family": family.to_string(), "name": name}})];
        for (name, chain) in self.chains_in_order() {
            let body = match chain.base.and_then(Base::declaration) {
                Some((kind, hook, priority)) => json!({
                    "name": **name, "type": kind, "hook": hook.to_string(), "prio": priority, "policy": "accept",
                }),
                None => json!({"name": **name}),
            };
            objects.push(object("chain", body));
        }
        objects.extend(self.counters.iter().map(|name| object("counter", json!({"name": **name}))));
        for (name, contents) in &self.sets {
            let kind = if contents.kind.is_map() { "map" } else { "set" };
            objects.push(object(kind, set(name, contents)));
        }
        for (name, chain) in self.chains_in_order() {
            objects.extend(chain.rules.iter().map(|each| object("rule", rule(name, each))));
        }
        objects
    }
}

fn set(name: &str, set: &Set) -> Value {
    let mut body = match set.kind.type_names()[..] {
        [single] => json!({"name": name, "type": single}),
        ref several => json!({"name": name, "type": several}),
    };
    match set.kind {
        kind if kind.is_map() => body["map"] = "verdict".into(),
        SetKind::Ranges(_) => body["flags"] = json!(["interval"]),
        SetKind::Counted(_) => body["stmt"] = json!([{"counter": null}]),
        SetKind::Switch(_) => body["flags"] = json!(["timeout"]),
        SetKind::Meter(_) => {
            // nft 1.0.6 knows no `dynamic` in JSON, and infers it from the rule.
            body["flags"] = json!(["timeout"]);
            body["size"] = METER_SIZE.into();
            body["timeout"] = METER_MEMORY.as_secs().into();
        }
        SetKind::Tagged(_) | SetKind::Recent => {
            body["flags"] = json!(["timeout"]);
            body["size"] = UNBOUNDED_SIZE.into();
            if set.kind == SetKind::Recent {
                body["timeout"] = RECENT_TIME.as_secs().into();
            }
        }
        _ => {}
    }
    if !set.elements.is_empty() {
        let entry = |(key, value): (&Element, &Option<Verdict>)| match value {
            Some(value) => json!([element(key), verdict(value)]),
            None => element(key),
        };
        body["elem"] = set.elements.iter().map(entry).collect();
    }
    body
}

fn element(element: &Element) -> Value {
    match element {
        Element::Address(address) => json!(address),
        Element::Range(first, last) => json!({"range": [first, last]}),
        Element::Pair(source, destination) => json!({"concat": [source, destination]}),
        Element::Tagged(source, destination, tag) => {
            json!({"concat": [source, destination, tag.to_string()]})
        }
        Element::Service(address, protocol, port) => json!({"concat": [address, protocol, port]}),
        Element::Interface(index) => json!(index),
        Element::InterfaceService(index, protocol, port) => json!({"concat": [index, protocol, port]}),
        Element::Binding(index, address) => json!({"concat": [index, address]}),
        Element::MacBinding(index, mac) => json!({"concat": [index, Element::Mac(*mac).to_string()]}),
        Element::SourceBinding(index, mac, address) => {
            json!({"concat": [index, Element::Mac(*mac).to_string(), address]})
        }
        Element::Mac(_) | Element::Family(_) => element.to_string().into(),
    }
}

fn rule(chain: &str, rule: &Rule) -> Value {
    let action = match &rule.action {
        Action::Verdict(decided) => verdict(decided),
        Action::Map(by, map) => json!({"vmap": {"key": key(*by), "data": format!("@{map}")}}),
        Action::Reset => json!({"reject": {"type": "tcp reset"}}),
        Action::Reject => json!({"reject": {"type": "icmpx", "expr": "port-unreachable"}}),
        Action::Log(group, prefix) => json!({"log": {"prefix": prefix.as_str(), "group": group}}),
        Action::Update(by, set, time) => {
            // JSON has whole seconds only.
            let timed = |time: Duration| json!({"elem": {"val": key(*by), "timeout": time.as_secs().max(1)}});
            json!({"set": {"op": "update", "elem": time.map_or(key(*by), timed), "set": format!("@{set}")}})
        }
        Action::SetSourcePort(port) => json!({"mangle": {"key": payload("udp", "sport"), "value": port}}),
        Action::SetDestination(address) => {
            json!({"mangle": {"key": payload(Family::of(*address), Side::Destination), "value": address}})
        }
        Action::NoTrack => json!({"notrack": null}),
        Action::Foreign => json!({"xt": null}),
    };
    let counter = rule.counter.as_ref().map(|name| json!({"counter": **name}));
    let statements: Value = rule.matches.iter().map(condition).chain(counter).chain([action]).collect();
    let mut body = json!({"chain": chain, "expr": statements});
    if let Some(comment) = &rule.comment {
        body["comment"] = comment.as_str().into();
    }
    body
}

fn condition(condition: &Match) -> Value {
    let is_negated = matches!(
        condition,
        Match::Marked(_)
            | Match::PriorityBits(_)
            | Match::LengthBits(_)
            | Match::NotAddressType(..)
            | Match::NotEtherType(_)
            | Match::NotIn(..)
    );
    let op = if is_negated { "!=" } else { "==" };
    let transport = |offset: u32, len: u32| json!({"payload": {"base": "th", "offset": offset, "len": len}});
    let (left, right) = match condition {
        Match::Established => return conntrack("state", json!(["established", "related"])),
        Match::Translated => return conntrack("status", json!("dnat")),
        Match::Over(limit) => return over(*limit),
        Match::MeterOver(by, meter, limit) => {
            let update =
                json!({"op": "update", "elem": key(*by), "set": format!("@{meter}"), "stmt": [over(*limit)]});
            return json!({"set": update});
        }
        Match::Marked(bits) => (json!({"&": [{"ct": {"key": "mark"}}, bits]}), json!(0)),
        Match::Reply => (json!({"ct": {"key": "direction"}}), json!("reply")),
        Match::Priority(priority) => (meta("priority"), json!(priority.to_string())),
        Match::PriorityBits(bits) => (json!({"&": [meta("priority"), bits.to_string()]}), json!("none")),
        Match::LengthBits(bits) => (json!({"&": [meta("length"), bits]}), json!(0)),
        Match::SourcePort(transport, port) => (payload(transport, "sport"), json!(port)),
        Match::Protocol(number) => (meta("l4proto"), json!(number)),
        Match::Port(transport, ports) => (payload(transport, "dport"), range(ports)),
        Match::IcmpType(family, types) => (payload(family.icmp_keyword(), "type"), range(types)),
        Match::HopLimit(hops) => (payload("ip6", "hoplimit"), json!(hops)),
        Match::Prefix(side, net) => (
            key(Key::Address(Family::of(net.addr()), *side)),
            json!({"prefix": {"addr": net.addr(), "len": net.prefix_len()}}),
        ),
        Match::AddressType(side, kind) | Match::NotAddressType(side, kind) => {
            (json!({"fib": {"result": "type", "flags": [side.to_string()]}}), json!(kind.to_string()))
        }
        Match::NoReversePath => (json!({"fib": {"result": "oif", "flags": ["saddr", "iif"]}}), json!(false)),
        Match::NoInput => (meta("iif"), json!(0)),
        Match::BroadcastFrame => (meta("pkttype"), json!("broadcast")),
        Match::Interface(side, index) => (key(Key::Interface(*side)), json!(index)),
        Match::InterfaceName(side, name) => (meta(side.pick("iifname", "oifname")), json!(name.as_str())),
        Match::Veth(side) => (meta(side.pick("iifkind", "oifkind")), json!("veth")),
        Match::NotEtherType(kind) => (payload("ether", "type"), json!(kind.to_string())),
        Match::ArpProbe => (key(Key::ArpSender), json!("0.0.0.0")),
        Match::Target(address) => (transport(64, 128), json!(format!("{:#x}", address.to_bits()))),
        Match::Vni(vni) => (transport(96, 24), json!(vni)),
        Match::In(by, set) | Match::NotIn(by, set) => (key(*by), json!(format!("@{set}"))),
    };
    json!({"match": {"op": op, "left": left, "right": right}})
}

fn over(Limit { per_second, burst }: Limit) -> Value {
    json!({"limit": {"rate": per_second, "per": "second", "burst": burst, "inv": true}})
}

fn conntrack(key: &str, flags: Value) -> Value {
    json!({"match": {"op": "in", "left": {"ct": {"key": key}}, "right": flags}})
}

fn key(of: Key) -> Value {
    let on = |side, field| json!({"concat": [key(Key::Interface(side)), key(field)]});
    match of {
        Key::Address(family, side) => payload(family, side),
        Key::Pair(family) => {
            json!({"concat": [payload(family, Side::Source), payload(family, Side::Destination)]})
        }
        Key::Service(family) => {
            json!({"concat": [payload(family, Side::Destination), meta("l4proto"), payload("th", "dport")]})
        }
        Key::Interface(side) => meta(side.pick("iif", "oif")),
        Key::Protocol => meta("l4proto"),
        Key::ReplySource(family) => json!({"ct": {"key": format!("{family} saddr"), "dir": "reply"}}),
        Key::Tagged(family, tag) => {
            let constant = json!({"|": [{"&": [meta("priority"), tag.to_string()]}, tag.to_string()]});
            json!({"concat": [payload(family, Side::Source), payload(family, Side::Destination), constant]})
        }
        Key::TaggedReverse(family) => {
            json!({"concat": [payload(family, Side::Destination), payload(family, Side::Source), meta("priority")]})
        }
        Key::Family => meta("nfproto"),
        Key::PacketType => meta("pkttype"),
        Key::Binding(family, side) => on(side, Key::Address(family, side)),
        Key::Mac => payload("ether", "saddr"),
        Key::MacBinding => on(Side::Source, Key::Mac),
        Key::SourceBinding(family) => {
            json!({"concat": [meta("iif"), key(Key::Mac), payload(family, Side::Source)]})
        }
        Key::ArpSender => payload("arp", "saddr ip"),
        Key::ArpBinding => on(Side::Source, Key::ArpSender),
        Key::InterfaceService => json!({"concat": [meta("oif"), meta("l4proto"), payload("th", "dport")]}),
    }
}

fn verdict(verdict: &Verdict) -> Value {
    json!({ verdict.as_ref(): verdict.target().map(|chain| json!({"target": **chain})) })
}

fn range<T: Copy + PartialEq + Into<Value>>(range: &RangeInclusive<T>) -> Value {
    let (start, end) = (*range.start(), *range.end());
    if start == end { start.into() } else { json!({"range": [start.into(), end.into()]}) }
}

fn payload(protocol: impl ToString, field: impl ToString) -> Value {
    json!({"payload": {"protocol": protocol.to_string(), "field": field.to_string()}})
}

fn meta(key: &str) -> Value {
    json!({"meta": {"key": key}})
}
