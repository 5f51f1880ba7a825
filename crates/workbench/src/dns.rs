//! Whether a pod can look a name up.

mod query;
mod servers;

pub(crate) use query::{PORT, Terms, may_be_cache};
pub(crate) use servers::{Doubt, Lookup, Servers, dns_labels, is_server, usual_server, with_system};
