//! Orders the changes to a table into commits. It goes by roles, and knows no table's names.

mod copies;
pub(crate) mod desired;
pub(crate) mod effect;
pub(crate) mod order;
mod retired;
pub(crate) mod role;
