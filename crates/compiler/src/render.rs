//! Makes the chains and sets of the enforced tables and of the audit tables.

mod addresses;
pub(crate) mod base;
pub(crate) mod branches;
pub(crate) mod bridge;
pub(crate) mod chains;
pub(crate) mod counters;
pub(crate) mod deny;
pub(crate) mod dns;
pub(crate) mod interfaces;
pub(crate) mod multicast;
pub(crate) mod profile;
mod tier_branches;
pub(crate) mod tiers;
