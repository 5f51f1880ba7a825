//! Manifest files as objects that keep their lines.

pub mod files;
pub mod listing;
pub mod survey;
pub mod writing;
mod yaml;
