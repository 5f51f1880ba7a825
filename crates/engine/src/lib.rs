//! Turns cluster events into changes to what one node must enforce.
//!
//! ```text
//! CNI results ─► Sandboxes
//!                      ▼
//! pods, namespaces ─► Pods ─────► Groups ───► Change::Joined, Left
//!                      │ local      ▲ in use    Change::GroupAdded, GroupRemoved
//!                      ▼            │
//! policies ────────► Policies ─► Demands ─► Admission ─► Loads ─► Profiles ─► Change::Profile, Endpoint
//! ```
//!
//! Only policies that select a local pod are active, and only their peers are tracked. What the changes add up
//! to, once the last slice is in, depends on the current state alone and never on the order of events.

mod addresses;
mod admission;
mod change;
mod cost;
mod demands;
mod dns;
mod engine;
mod group;
mod groups;
mod index;
mod limits;
mod loads;
mod members;
mod nodes;
mod pods;
mod policies;
mod profiles;
mod ranges;
mod sandboxes;
mod scan;
mod selection;
mod slice;
mod small_set;
mod term;
mod view;

pub use change::{Change, Endpoint, PodRanges, PolicyUsage, Profile, Tiers};
pub use cost::RULE_BYTES;
pub use dns::{Dns, DnsClient};
pub use engine::{Engine, Stats};
pub use group::{Form, Group, GroupId, Member, Scope};
pub use term::{PortMatch, Term};
pub use view::View;
