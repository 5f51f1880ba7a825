//! An end of a connection as conditions, which clauses can be tested against.

use policy::Pod;

use crate::{addressing::Family, clauses::Condition};

/// A part of an end, in one family.
pub(super) struct Case<'a> {
    pub family: Family,
    /// With any labels that it may have.
    pub any: Condition,
    /// With only those that it must have.
    pub plain: Condition,
    /// One that the input has, on which port names resolve.
    pub pod: Option<&'a Pod>,
    pub is_on_host: bool,
    /// The places of those that may apply to it.
    pub clauses: Vec<usize>,
}
