//! Drafts the policies that `explain` and `suggest` propose.

mod drafter;
mod labels;
mod manifest;
mod precedence;
mod rules;

pub(crate) use drafter::Drafter;
pub use manifest::{manifest, yaml};
