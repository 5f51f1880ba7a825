//! Cuts the open connections that a change denies.

mod evaluator;
pub(crate) mod scanner;
