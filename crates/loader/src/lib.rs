//! Manifest files as objects that keep their lines. No other crate reads a manifest.
//!
//! ```text
//! files ─► yaml ─► manifest ─► kinds ─► validation ─► Loader::add ─┬─► model (compile, agent -f, doctor -f, demo)
//!                                                                  └─► the workbench's inventory
//! ```
//!
//! Everything up to [`Loader::add`] is one path, so every command finds the same policies and
//! refuses the same mistakes. [`Purpose`] names the two checks whose severity depends on the command.
//! The workbench enters that path through [`repository`], which reads past what is refused and keeps a record of it.

mod error;
mod exclude;
mod files;
pub mod inotify;
pub mod kinds;
mod loader;
mod manifest;
mod model;
mod object;
mod records;
pub mod repository;
pub mod spelling;
mod validation;
mod watch;
pub mod yaml;

pub use error::{Error, Position};
pub use exclude::Exclude;
pub use files::STDIN;
pub use loader::{Loader, Purpose};
pub use manifest::Manifest;
pub use model::{Manifests, implied_namespace, load};
pub use object::{Object, ObjectRef};
pub use records::{json_records, yaml_records};
pub use watch::watch;
