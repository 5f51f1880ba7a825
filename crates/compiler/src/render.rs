//! Makes the chains and sets of `inet podfence` and of the audit table.

pub(crate) mod base;
pub(crate) mod branches;
pub(crate) mod counters;
pub(crate) mod deny;
pub(crate) mod profile;
pub(crate) mod tiers;
