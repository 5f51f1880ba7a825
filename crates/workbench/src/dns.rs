//! Whether a pod can look a name up.

mod query;
mod servers;

pub(crate) use query::{PORT, Terms};
pub(crate) use servers::{Doubt, Lookup, Servers, is_server, selects_dns, usual_server, with_system};
