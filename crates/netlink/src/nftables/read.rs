//! Reads a table back from the kernel's dumps.

use std::collections::{BTreeSet, HashSet};

use netlink_packet_core::{DecodeError, NLM_F_DUMP, NlasIterator};
use netlink_packet_netfilter::nftables::{
    self as wire, ChainAttribute, ChainFlags, ChainMessage, NfTablesMessage, RuleAttribute, RuleMessage,
    SetAttribute, SetElementAttribute, SetElementList, SetElementMessage, SetFlags, SetMessage,
    TableAttribute, TableFlags, TableMessage,
};
use nft::{Action, Base, Chain, Comment, Hook, Name, Rule, Set, SetKind, Table, TableFamily, TableId};
use strum::IntoEnumIterator;

use super::{
    attributes::{Attribute, counter, expression, parse},
    element::{Entry, SET_EXPRESSION, assemble, recognise},
    encode::{COMMENT, hook_attributes, in_family, place},
    expr::{Expr, OBJECT_COUNTER, numbered, terminated},
    lift::lift,
    lower::Program,
};
use crate::{
    Error,
    socket::{Netfilter, attribute, number, text},
};

pub(crate) const READ_ATTEMPTS: usize = 20;
const NETFILTER_HEADER: usize = 4;
/// In every kind of object, the attribute that names its table.
const TABLE_ATTRIBUTE: u16 = 1;
/// A set's name, or that of a rule's chain.
const NAME_ATTRIBUTE: u16 = 2;
const SET_FLAGS_ATTRIBUTE: u16 = 3;
const ELEMENTS_ATTRIBUTE: u16 = 3;
const RULE_HANDLE_ATTRIBUTE: u16 = 3;
const RULE_EXPRESSIONS_ATTRIBUTE: u16 = 4;
const RULE_USER_DATA_ATTRIBUTE: u16 = 7;
const OBJECT_TYPE: u16 = 3;
const OBJECT_DATA: u16 = 4;
const COUNTER_PACKETS: u16 = 2;

/// A table as the kernel holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    pub table: Table,
    /// Someone has switched its hooks off.
    pub dormant: bool,
}

/// The chains, sets and counters of a table, with no rules and no elements.
pub(crate) fn outline(socket: &mut Netfilter, id: TableId) -> Result<Option<Found>, Error> {
    let mut dumps = Dumps { socket, table: id };
    let tables: Vec<Vec<TableAttribute>> =
        dumps.objects(NfTablesMessage::GetTable(TableMessage { attributes: vec![] }))?;
    let Some(attributes) = tables.first() else { return Ok(None) };
    let dormant = attributes
        .iter()
        .any(|each| matches!(each, TableAttribute::Flags(flags) if flags.contains(TableFlags::Dormant)));

    let mut table = Table::default();
    let chains = dumps.objects(NfTablesMessage::GetChain(ChainMessage { attributes: vec![] }))?;
    table.chains.extend(chains.into_iter().filter_map(chain));

    let attributes = vec![SetAttribute::Table(id.name.into())];
    dumps.each(NfTablesMessage::GetSet(SetMessage { attributes }), |bytes| {
        table.sets.extend(declaration(bytes).map(|(name, kind)| (name, Set::new(kind, []))));
    })?;
    table.counters = dumps.counters()?.into_iter().map(|(name, _)| name).collect();
    Ok(Some(Found { table, dormant }))
}

/// A rule that is as `likely` has it needs no lifting, which takes most of the time.
pub(crate) fn table(socket: &mut Netfilter, id: TableId, likely: &Table) -> Result<Option<Found>, Error> {
    let Some(Found { mut table, dormant }) = outline(socket, id)? else { return Ok(None) };
    let (mut dumps, attributes) = (Dumps { socket, table: id }, vec![RuleAttribute::Table(id.name.into())]);
    dumps.each(NfTablesMessage::GetRule(RuleMessage { attributes }), |bytes| {
        let owner = name(bytes);
        if let Some(chain) = table.chains.get_mut(&owner) {
            let likely = likely.chains.get(&owner).and_then(|likely| likely.rules.get(chain.rules.len()));
            chain.rules.push(rule(id.family, bytes, likely));
        }
    })?;
    for (name, set) in &mut table.sets {
        *set = dumps.set(name, set.kind)?.unwrap_or_else(|| Set::new(SetKind::Foreign, []));
    }
    Ok(Some(Found { table, dormant }))
}

/// Reads the contents of these chains and sets, and takes the rest from `known`.
pub(crate) fn parts(
    socket: &mut Netfilter,
    id: TableId,
    known: &Table,
    parts: &BTreeSet<Name>,
) -> Result<Table, Error> {
    let (mut dumps, mut table) = (Dumps { socket, table: id }, known.clone());
    for part in parts {
        if let Some(chain) = table.chains.get_mut(part) {
            let likely = std::mem::take(&mut chain.rules);
            let request = NfTablesMessage::GetRule(RuleMessage { attributes: place(id, part).collect() });
            dumps.each(request, |bytes| {
                chain.rules.push(rule(id.family, bytes, likely.get(chain.rules.len())))
            })?;
        }
        if let Some(set) = table.sets.get_mut(part) {
            *set = dumps.set(part, set.kind)?.unwrap_or_else(|| Set::new(SetKind::Foreign, []));
        }
    }
    Ok(table)
}

/// The handle of a chain's first rule.
pub(crate) fn first_handle(socket: &mut Netfilter, table: TableId, chain: &str) -> Result<u64, Error> {
    let mut handle = None;
    let request = NfTablesMessage::GetRule(RuleMessage { attributes: place(table, chain).collect() });
    Dumps { socket, table }.each(request, |bytes| {
        handle = handle.or(number(bytes, RULE_HANDLE_ATTRIBUTE).map(u64::from_be_bytes));
    })?;
    handle.ok_or(Error::DumpInterrupted)
}

pub(crate) struct Dumps<'a> {
    pub socket: &'a mut Netfilter,
    pub table: TableId,
}

impl Dumps<'_> {
    /// Visits the attributes of each object of this table. Those of other tables are never
    /// parsed, so nothing in them can get in the way.
    ///
    /// Returns whether the dump crossed a commit. The dumps of rules, sets and elements count positions
    /// within this table, so a commit to another does them no harm, and one to this table is heard
    /// by the monitor. Starting again would let a busy neighbour keep a large table from being read.
    fn each(&mut self, request: NfTablesMessage, mut visit: impl FnMut(&[u8])) -> Result<bool, Error> {
        let request = in_family(self.table.family, request);
        let mut response = self.socket.request(request, NLM_F_DUMP, |payload| {
            let bytes = payload.get(NETFILTER_HEADER..).unwrap_or_default();
            if belongs_to(bytes, self.table.name) {
                visit(bytes);
            }
        })?;
        let interrupted = std::mem::take(&mut response.interrupted);
        response.check("list the table").map(|()| interrupted)
    }

    /// For the dumps of tables and chains, which are short and count positions across all tables.
    /// Any commit spoils them, so nothing is parsed until one has ended.
    fn objects<A: Attribute>(&mut self, request: NfTablesMessage) -> Result<Vec<Vec<A>>, Error> {
        for _ in 0..READ_ATTEMPTS {
            let mut objects = Vec::new();
            if !self.each(request.clone(), |bytes| objects.push(bytes.to_vec()))? {
                return Ok(objects.iter().map(|bytes| parse(bytes)).collect::<Result<_, _>>()?);
            }
        }
        Err(Error::DumpInterrupted)
    }

    /// Visits the attributes of each element. The list is split here, because the crate's parser takes
    /// quadratic time over it.
    pub fn elements(&mut self, set: &str, mut visit: impl FnMut(&[u8])) -> Result<(), Error> {
        let attributes = vec![SetElementList::Table(self.table.name.into()), SetElementList::Set(set.into())];
        let (request, mut errors) =
            (NfTablesMessage::GetSetElement(SetElementMessage { attributes }), Vec::new());
        self.each(request, |bytes| errors.extend(split(bytes, &mut visit).err()))?;
        errors.pop().map_or(Ok(()), |error| Err(error.into()))
    }

    pub fn counters(&mut self) -> Result<Vec<(Name, u64)>, Error> {
        let (request, mut counters) = (numbered([terminated(self.table.name)]), Vec::new());
        self.each(NfTablesMessage::GetObject(request), |bytes| counters.extend(named_count(bytes)))?;
        Ok(counters)
    }

    /// `None` if an element is foreign.
    fn set(&mut self, name: &str, kind: SetKind) -> Result<Option<Set>, Error> {
        if kind.is_dynamic() {
            return Ok(Some(Set::new(kind, [])));
        }
        let mut entries = Vec::new();
        self.elements(name, |bytes| entries.push(entry(bytes)))?;
        let Some(entries) = entries.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        // A dump resumes by position, and the kernel resizes a hash set some time after a commit.
        // A dump that crosses a resize repeats some elements in place of others.
        if entries.iter().collect::<HashSet<_>>().len() < entries.len() {
            return Err(Error::DumpInterrupted);
        }
        let elements = assemble(kind, entries);
        Ok(elements.map(|elements| Set { kind, elements: elements.into() }))
    }
}

/// Whether an object's attributes name this table.
pub(crate) fn belongs_to(attributes: &[u8], table: &str) -> bool {
    attribute(attributes, TABLE_ATTRIBUTE).and_then(|name| name.strip_suffix(&[0])) == Some(table.as_bytes())
}

pub(crate) fn split(bytes: &[u8], mut visit: impl FnMut(&[u8])) -> Result<(), DecodeError> {
    let mut list = NlasIterator::new(attribute(bytes, ELEMENTS_ATTRIBUTE).unwrap_or_default());
    list.try_for_each(|element| element.map(|element| visit(element.value())))
}

pub(crate) fn entry(bytes: &[u8]) -> Option<Entry> {
    Entry::decode(parse::<SetElementAttribute>(bytes).ok()?)
}

/// `None` for an anonymous chain, which goes with the rule that holds it.
pub(crate) fn chain(attributes: Vec<ChainAttribute>) -> Option<(Name, Chain)> {
    let (mut name, mut priority, mut hooking) = (None, None, Vec::new());
    for attribute in attributes {
        match &attribute {
            ChainAttribute::Name(text) => name = Some(text.as_str().into()),
            ChainAttribute::Flags(flags) if flags.contains(ChainFlags::Binding) => return None,
            ChainAttribute::Hook(fields) => {
                priority = Some(match fields[..] {
                    [_, wire::Hook::Priority(priority)] => priority.cast_signed(),
                    _ => 0,
                });
                hooking.push(attribute);
            }
            ChainAttribute::Policy(_) | ChainAttribute::Type(_) => hooking.push(attribute),
            _ => {}
        }
    }
    let base = priority.map(|priority| {
        let mut known = Hook::iter().map(|hook| Base::Filter(hook, priority)).chain([Base::Route(priority)]);
        known.find(|base| hooking == hook_attributes(*base)).unwrap_or(Base::Foreign)
    });
    Some((name?, Chain { base, rules: Vec::new() }))
}

pub(crate) fn name(bytes: &[u8]) -> Name {
    text(attribute(bytes, NAME_ATTRIBUTE).unwrap_or_default()).into()
}

/// A rule that cannot be parsed is foreign, and so is replaced.
pub(crate) fn rule(family: TableFamily, bytes: &[u8], likely: Option<&Rule>) -> Rule {
    let exprs = attribute(bytes, RULE_EXPRESSIONS_ATTRIBUTE).and_then(|list| {
        NlasIterator::new(list)
            .map(|each| Expr::decode(expression(each.ok()?.value())?))
            .collect::<Option<Vec<_>>>()
    });
    let comment = match attribute(bytes, RULE_USER_DATA_ATTRIBUTE) {
        Some([COMMENT, _, text @ .., 0]) => Some(Comment::new(&String::from_utf8_lossy(text))),
        _ => None,
    };
    let rule = exprs.and_then(|exprs| match likely {
        Some(rule) if Program::of(family, rule).exprs == exprs => Some(rule.clone()),
        _ => lift(family, &exprs),
    });
    Rule { comment, ..rule.unwrap_or(Rule::new([], Action::Foreign)) }
}

/// `None` for an anonymous set, which goes with the rule that holds it.
pub(crate) fn declaration(bytes: &[u8]) -> Option<(Name, SetKind)> {
    let flags = SetFlags::from_bits_retain(number(bytes, SET_FLAGS_ATTRIBUTE).map_or(0, u32::from_be_bytes));
    let counts = attribute(bytes, SET_EXPRESSION).and_then(counter).is_some();
    (!flags.contains(SetFlags::Anonymous))
        .then(|| (name(bytes), parse(bytes).map_or(SetKind::Foreign, |dumped| recognise(dumped, counts))))
}

pub(crate) fn named_count(object: &[u8]) -> Option<(Name, u64)> {
    let is_counter = number(object, OBJECT_TYPE) == Some(OBJECT_COUNTER.to_be_bytes());
    Some((name(object), packets(attribute(object, OBJECT_DATA).filter(|_| is_counter)?)?))
}

pub(crate) fn packets(counter: &[u8]) -> Option<u64> {
    number(counter, COUNTER_PACKETS).map(u64::from_be_bytes)
}
