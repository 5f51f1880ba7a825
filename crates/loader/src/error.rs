//! Errors and warnings, each with its file and line.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use policy::names::printable;

/// A file, and a line in it if one is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub file: PathBuf,
    pub line: Option<u32>,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", printable(&self.file.to_string_lossy()))?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{position}: {}", printable(.message))]
pub struct Error {
    pub position: Position,
    message: String,
}

impl Error {
    pub fn new(file: &Path, line: Option<u32>, message: impl fmt::Display) -> Self {
        Self { position: Position { file: file.into(), line }, message: message.to_string() }
    }

    /// Without the position, and not escaped.
    pub fn message(&self) -> &str {
        &self.message
    }
}
