//! Turns cluster events into changes to what one node must enforce.
//!
//! ```text
//! CNI results ─► Sandboxes
//!                      ▼
//! pods, namespaces ─► Pods ─────► Groups ───► Change::Joined, Left
//!                      │ local      ▲ in use    Change::GroupAdded, GroupRemoved
//!                      ▼            │
//! policies ────────► Policies ─► Profiles ──► Change::Profile, Endpoint
//! ```
//!
//! Only policies that select a local pod are active, and only their peers are tracked. What
//! the changes add up to depends on the current state alone, never on the order of events.

mod addresses;
mod change;
mod cost;
mod engine;
mod group;
mod index;
mod limits;
mod members;
mod nodes;
mod pods;
mod policies;
mod profiles;
mod ranges;
mod sandboxes;
mod term;
mod view;

pub use change::{Change, Endpoint, PodRanges, PolicyUsage, Profile, Tiers};
pub use engine::{Engine, Stats};
pub use group::{Group, GroupId, Member, Scope};
pub use term::{PortMatch, Term};
pub use view::View;
