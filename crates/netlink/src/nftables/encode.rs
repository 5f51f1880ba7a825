//! The messages of each step of a commit.

use std::time::Duration;

use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE};
use netlink_packet_netfilter::{
    NetfilterMessage, NetfilterProtoFamily,
    nftables::{
        self as wire, ChainAttribute, ChainMessage, HookNumber, InetHookNumber, ListAttribute,
        NfTablesMessage, RuleAttribute, RuleMessage, SetAttribute, SetElementAttribute, SetElementList,
        SetElementMessage, SetMessage, TableAttribute, TableFlags, TableMessage,
    },
};
use nft::{Base, Element, Hook, Op, Rule, SetKind, TableFamily, TableId, Verdict};

use super::{
    element::{Entry, declare},
    expr::{OBJECT_COUNTER, numbered, terminated},
    lower::Program,
};

/// An element list must stay under 64 KiB, and an element with a chain's name can take 320 bytes.
const ELEMENTS_PER_MESSAGE: usize = 200;
const POLICY_ACCEPT: u32 = 1;
/// The type of a comment in a rule's user data.
pub(crate) const COMMENT: u8 = 0;

/// With its flags.
type Message = (NfTablesMessage, u16);
/// Messages that must share a batch. They are made as they are asked for, being many times larger than their bytes.
pub(crate) type Unit<'a> = Box<dyn Iterator<Item = Message> + 'a>;
type Units<'a> = Box<dyn Iterator<Item = Unit<'a>> + 'a>;

pub(crate) fn family_of(family: TableFamily) -> NetfilterProtoFamily {
    match family {
        TableFamily::Inet => NetfilterProtoFamily::Inet,
        TableFamily::Ip => NetfilterProtoFamily::IPv4,
        TableFamily::Ip6 => NetfilterProtoFamily::IPv6,
        TableFamily::Bridge => NetfilterProtoFamily::Bridge,
    }
}

pub(crate) fn in_family(family: TableFamily, message: NfTablesMessage) -> NetfilterMessage {
    crate::socket::message(family_of(family), 0, message)
}

pub(crate) fn unit<'a, const N: usize>(messages: [Message; N]) -> Unit<'a> {
    Box::new(messages.into_iter())
}

pub(crate) fn units<'a>(table: TableId, op: &'a Op) -> Units<'a> {
    let table_name = || TableAttribute::Name(table.name.into());
    let chain =
        |name: &str| vec![ChainAttribute::Table(table.name.into()), ChainAttribute::Name(name.into())];
    let set = |name: &str| vec![SetAttribute::Table(table.name.into()), SetAttribute::Name(name.into())];
    let counter = |name: &str| {
        [terminated(table.name), terminated(name), OBJECT_COUNTER.to_be_bytes().into()].into_iter()
    };
    let create = |message| unit([(message, NLM_F_CREATE)]);
    let delete = |message| unit([(message, 0)]);
    let single = match op {
        Op::AddTable => {
            let attributes = vec![table_name(), TableAttribute::Flags(TableFlags::empty())];
            create(NfTablesMessage::NewTable(TableMessage { attributes }))
        }
        Op::DeleteTable => {
            delete(NfTablesMessage::DeleteTable(TableMessage { attributes: vec![table_name()] }))
        }
        Op::AddSet(name, kind) => {
            // The kernel wants an id, but rules and elements find the set by its name.
            let mut attributes = [set(name), declare(*kind), vec![SetAttribute::Id(0)]].concat();
            if matches!(kind, SetKind::Interfaces | SetKind::InterfaceVerdicts) {
                // Tells `nft list` that the key is in host byte order.
                attributes.push(SetAttribute::UserData([&[0, 4][..], &1_u32.to_ne_bytes()].concat()));
            }
            create(NfTablesMessage::NewSet(SetMessage { attributes }))
        }
        Op::DeleteSet(name) => delete(NfTablesMessage::DeleteSet(SetMessage { attributes: set(name) })),
        Op::AddChain(name, base) => {
            let mut attributes = chain(name);
            attributes.extend(base.iter().flat_map(|base| hook_attributes(*base)));
            create(NfTablesMessage::NewChain(ChainMessage { attributes }))
        }
        Op::DeleteChain(name) => {
            delete(NfTablesMessage::DeleteChain(ChainMessage { attributes: chain(name) }))
        }
        Op::Rewrite(name, rules) => {
            let added = rules.iter().map(move |rule| append_rule(table, name, rule));
            Box::new([delete_rules(table, name, None)].into_iter().chain(added))
        }
        Op::AddElements(set, elements) => {
            return chunks(elements, move |part| add_elements(table, set, part));
        }
        Op::DeleteElements(set, elements) => {
            return chunks(elements, move |part| delete_elements(table, set, part));
        }
        // To delete one that is missing would fail the batch, so each is added first.
        Op::Discard(set, elements) => {
            return Box::new(elements.chunks(ELEMENTS_PER_MESSAGE).map(move |part| {
                let added = Vec::from_iter(part.iter().map(|element| (*element, None)));
                unit([add_elements(table, set, &added), delete_elements(table, set, part)])
            }));
        }
        // Adding an element again would not restart its time.
        Op::Hold(set, Some(time)) => unit([flush(table, set), fill(table, set, *time)]),
        Op::Hold(set, None) => unit([flush(table, set)]),
        Op::AddCounter(name) => {
            create(NfTablesMessage::NewObject(numbered(counter(name).chain([Vec::new()]))))
        }
        Op::DeleteCounter(name) => delete(NfTablesMessage::DeleteObject(numbered(counter(name)))),
        Op::Repoint(map, element, verdict) => unit([
            delete_elements(table, map, &[*element]),
            add_elements(table, map, &[(*element, Some(verdict.clone()))]),
        ]),
    };
    Box::new(std::iter::once(single))
}

fn chunks<'a, T>(all: &'a [T], message: impl Fn(&[T]) -> Message + 'a) -> Units<'a> {
    Box::new(all.chunks(ELEMENTS_PER_MESSAGE).map(move |part| unit([message(part)])))
}

pub(crate) fn append_rule(table: TableId, chain: &str, rule: &Rule) -> Message {
    let attributes = place(table, chain).chain(rule_attributes(table.family, rule)).collect();
    (NfTablesMessage::NewRule(RuleMessage { attributes }), NLM_F_CREATE | NLM_F_APPEND)
}

/// Deletes the rule with a handle, or else all.
pub(crate) fn delete_rules(table: TableId, chain: &str, handle: Option<u64>) -> Message {
    let attributes = place(table, chain).chain(handle.map(RuleAttribute::Handle)).collect();
    (NfTablesMessage::DeleteRule(RuleMessage { attributes }), 0)
}

pub(crate) fn place(table: TableId, chain: &str) -> impl Iterator<Item = RuleAttribute> {
    [RuleAttribute::Table(table.name.into()), RuleAttribute::Chain(chain.into())].into_iter()
}

/// The attributes that make a base chain, in the order of a dump. A bridge's hooks have the same numbers.
pub(crate) fn hook_attributes(base: Base) -> Vec<ChainAttribute> {
    let Some((kind, hook, priority)) = base.declaration() else { return Vec::new() };
    let number = HookNumber::Inet(match hook {
        Hook::Prerouting => InetHookNumber::PreRouting,
        Hook::Input => InetHookNumber::LocalIn,
        Hook::Forward => InetHookNumber::Forward,
        Hook::Output => InetHookNumber::LocalOut,
        Hook::Postrouting => InetHookNumber::PostRouting,
    });
    vec![
        ChainAttribute::Hook(vec![
            wire::Hook::Number(number),
            wire::Hook::Priority(priority.cast_unsigned()),
        ]),
        ChainAttribute::Policy(POLICY_ACCEPT),
        ChainAttribute::Type(kind.into()),
    ]
}

fn rule_attributes(family: TableFamily, rule: &Rule) -> impl Iterator<Item = RuleAttribute> {
    let exprs = Program::of(family, rule).exprs.iter().map(|expr| expr.encode().into()).collect();
    let comment = rule.comment.as_ref().map(|comment| {
        let text = comment.as_str().as_bytes();
        RuleAttribute::UserData([&[COMMENT, text.len() as u8 + 1], text, &[0]].concat())
    });
    [RuleAttribute::Expressions(exprs)].into_iter().chain(comment)
}

fn flush(table: TableId, set: &str) -> Message {
    let attributes = vec![SetElementList::Table(table.name.into()), SetElementList::Set(set.into())];
    (NfTablesMessage::DeleteSetElement(SetElementMessage { attributes }), 0)
}

fn fill(table: TableId, set: &str, time: Duration) -> Message {
    // To the kernel a time of 0 means for ever.
    let timeout = SetElementAttribute::Timeout((time.as_millis() as u64).max(1));
    let entries = Entry::all_of(table.family.switch_key())
        .map(|entry| entry.encode().into_iter().chain([timeout.clone()]).collect());
    (NfTablesMessage::NewSetElement(element_list(table, set, entries)), NLM_F_CREATE)
}

fn add_elements(table: TableId, set: &str, elements: &[(Element, Option<Verdict>)]) -> Message {
    let entries = elements
        .iter()
        .flat_map(|(element, verdict)| Entry::of(*element, verdict.as_ref()))
        .map(Entry::encode);
    (NfTablesMessage::NewSetElement(element_list(table, set, entries)), NLM_F_CREATE)
}

fn delete_elements(table: TableId, set: &str, elements: &[Element]) -> Message {
    let entries = elements.iter().flat_map(|element| Entry::of(*element, None)).map(Entry::encode);
    (NfTablesMessage::DeleteSetElement(element_list(table, set, entries)), 0)
}

fn element_list(
    table: TableId,
    set: &str,
    entries: impl Iterator<Item = Vec<SetElementAttribute>>,
) -> SetElementMessage {
    let elements = SetElementList::Elements(entries.map(ListAttribute::Element).collect());
    SetElementMessage {
        attributes: vec![SetElementList::Table(table.name.into()), SetElementList::Set(set.into()), elements],
    }
}
