//! Cuts the open connections that a change denies.

pub(crate) mod scanner;
mod tracer;
