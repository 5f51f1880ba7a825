//! The steps by which a table changes.

use crate::{Base, Element, Name, Rule, SetKind, Verdict};

/// One step of a commit. A commit that is too large for one netlink batch is divided between
/// steps and never inside a rewrite or a repointing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    /// Creates the table, or wakes it if it is dormant.
    AddTable,
    DeleteTable,
    AddSet(Name, SetKind),
    DeleteSet(Name),
    AddChain(Name, Option<Base>),
    /// Replaces all the rules of a chain.
    Rewrite(Name, Vec<Rule>),
    DeleteChain(Name),
    AddElements(Name, Vec<(Element, Option<Verdict>)>),
    DeleteElements(Name, Vec<Element>),
    /// Gives a map's element another verdict.
    Repoint(Name, Element, Verdict),
}

impl Op {
    /// How many set and map elements the step changes.
    pub fn elements(&self) -> usize {
        match self {
            Self::AddElements(_, elements) => elements.len(),
            Self::DeleteElements(_, elements) => elements.len(),
            Self::Repoint(..) => 1,
            _ => 0,
        }
    }

    /// A few words for an error message.
    pub fn describe(&self) -> String {
        match self {
            Self::AddTable => "add the table".into(),
            Self::DeleteTable => "delete the table".into(),
            Self::AddSet(name, _) => format!("add set {name:?}"),
            Self::DeleteSet(name) => format!("delete set {name:?}"),
            Self::AddChain(name, _) => format!("add chain {name:?}"),
            Self::Rewrite(name, _) => format!("write the rules of chain {name:?}"),
            Self::DeleteChain(name) => format!("delete chain {name:?}"),
            Self::AddElements(name, _) => format!("add elements to {name:?}"),
            Self::DeleteElements(name, _) => format!("delete elements from {name:?}"),
            Self::Repoint(name, element, _) => format!("repoint {element} in {name:?}"),
        }
    }
}
