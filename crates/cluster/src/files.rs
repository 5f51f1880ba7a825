//! Manifest files in place of an API server.

mod document;
mod follow;
mod manifests;
mod spelling;

use std::{
    fmt,
    fs::File,
    io,
    path::{Path, PathBuf},
};

pub use follow::follow;
pub use manifests::Manifests;
use walkdir::{DirEntry, WalkDir};

use crate::fault::Plain;

/// The path that means standard input.
pub const STDIN: &str = "-";
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A file, and a line in it if one is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: PathBuf,
    pub line: Option<u64>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Plain(&self.file.to_string_lossy()))?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {}", Plain(.message))]
pub struct Error {
    pub place: Place,
    message: String,
}

impl Error {
    fn new(file: &Path, line: Option<u64>, message: impl fmt::Display) -> Self {
        Self { place: Place { file: file.into(), line }, message: message.to_string() }
    }
}

/// Reads files, and the manifests in folders and their subfolders.
pub fn load(paths: &[PathBuf]) -> Result<Manifests, Error> {
    let mut manifests = Manifests::default();
    for path in paths {
        if path == Path::new(STDIN) {
            manifests.read(Path::new("standard input"), io::stdin())?;
            continue;
        }
        for entry in walk(path) {
            let entry = entry.map_err(|error| {
                let cause = error.io_error().map_or_else(|| error.to_string(), io::Error::to_string);
                Error::new(error.path().unwrap_or(path), None, cause)
            })?;
            let path = entry.path();
            if !entry.file_type().is_dir() && (entry.depth() == 0 || is_manifest(path)) {
                manifests.read(path, File::open(path).map_err(|error| Error::new(path, None, error))?)?;
            }
        }
    }
    Ok(manifests)
}

/// Hidden entries are editors' scratch files, or the versions behind a ConfigMap's links.
fn walk(root: &Path) -> impl Iterator<Item = walkdir::Result<DirEntry>> {
    let entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    // A dangling link, such as Emacs's lock, fails before the filter sees it.
    let dangling = |error: &walkdir::Error| error.depth() > 0 && error.path().is_some_and(is_hidden);
    entries
        .filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path()))
        .filter(move |entry| !entry.as_ref().is_err_and(dangling))
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_manifest(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}
