//! Manifest files in place of an API server.

pub(crate) mod document;
mod follow;
mod found;
mod manifests;
mod records;
pub(crate) mod spelling;

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    os::fd::AsFd,
    path::{Path, PathBuf},
};

pub use follow::follow;
pub(crate) use found::Found;
pub use manifests::Manifests;
pub(crate) use manifests::implied_namespace;
pub use records::{json_records, yaml_records};
use walkdir::{DirEntry, WalkDir};

use k8s::fault::Plain;

/// The path that means standard input.
pub const STDIN: &str = "-";
/// The most of one file that a command which answers questions reads.
const LARGEST: u64 = 1 << 30;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A file, and a line in it if one is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: PathBuf,
    pub line: Option<u32>,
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
    pub fn new(file: &Path, line: Option<u32>, message: impl fmt::Display) -> Self {
        Self { place: Place { file: file.into(), line }, message: message.to_string() }
    }
}

/// Reads files, and the manifests in folders and their subfolders.
pub fn load(paths: &[PathBuf]) -> Result<Manifests, Error> {
    let mut manifests = Manifests::default();
    for_each(paths, &mut |name, file| manifests.read(name, file))?;
    Ok(manifests)
}

/// Opens each of those, and gives `read` its name for errors.
pub(crate) fn for_each(
    paths: &[PathBuf],
    read: &mut dyn FnMut(&Path, File) -> Result<(), Error>,
) -> Result<(), Error> {
    for path in paths {
        if path == Path::new(STDIN) {
            let (name, file) = open(path)?;
            read(name, file)?;
            continue;
        }
        for entry in walk(path) {
            let entry = entry.map_err(|error| {
                let cause = error.io_error().map_or_else(|| error.to_string(), io::Error::to_string);
                Error::new(error.path().unwrap_or(path), None, cause)
            })?;
            if !entry.file_type().is_dir() && (entry.depth() == 0 || is_manifest(entry.path())) {
                let (name, file) = open(entry.path())?;
                read(name, file)?;
            }
        }
    }
    Ok(())
}

fn open(path: &Path) -> Result<(&Path, File), Error> {
    let (name, file) = match path == Path::new(STDIN) {
        true => (Path::new("standard input"), io::stdin().as_fd().try_clone_to_owned().map(File::from)),
        false => (path, File::open(path)),
    };
    Ok((name, file.map_err(|error| Error::new(name, None, error))?))
}

/// Fails past the limit on size: a regular file at once, and a pipe when it gets there.
pub(crate) struct Bounded {
    file: File,
    size: u64,
    read: u64,
}

impl From<File> for Bounded {
    fn from(file: File) -> Self {
        Self { size: file.metadata().map_or(0, |metadata| metadata.len()), file, read: 0 }
    }
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.size.max(self.read) > LARGEST {
            return Err(io::Error::other(format!("it is larger than the limit of {} GiB", LARGEST >> 30)));
        }
        self.file.read(buffer).inspect(|count| self.read += *count as u64)
    }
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
