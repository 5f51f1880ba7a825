//! Finds manifest files and reads their text.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use walkdir::{DirEntry, WalkDir};

use crate::error::Error;

/// The path that means standard input.
pub const STDIN: &str = "-";
const MAX_SIZE: u64 = 1 << 30;
const TOO_LARGE: &str = "it is larger than the limit of 1 GiB";
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A file itself, or the manifests in a folder and its subfolders.
pub fn find(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if path == Path::new(STDIN) {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in walk(path) {
        let entry = entry.map_err(|error| {
            let cause = error.io_error().map_or_else(|| error.to_string(), io::Error::to_string);
            Error::new(error.path().unwrap_or(path), None, cause)
        })?;
        if !entry.file_type().is_dir() && (entry.depth() == 0 || is_manifest(entry.path())) {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

/// Returns the file with its name for errors. A regular file that is too large fails here, unread.
pub fn open(path: &Path) -> Result<(&Path, File), Error> {
    let (name, file) = match path == Path::new(STDIN) {
        true => (Path::new("standard input"), io::stdin().as_fd().try_clone_to_owned().map(File::from)),
        false => (path, File::open(path)),
    };
    let file = file.map_err(|error| Error::new(name, None, error))?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_SIZE) {
        return Err(Error::new(name, None, TOO_LARGE));
    }
    Ok((name, file))
}

/// Takes UTF-8, or UTF-16 with a byte-order mark.
pub fn read_text(file: &Path, reader: impl Read) -> Result<String, Error> {
    let (mut reader, mut bytes) = (reader.take(MAX_SIZE + 1), Vec::new());
    let mut decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&mut reader);
    decoder.read_to_end(&mut bytes).map_err(|error| Error::new(file, None, error))?;
    if reader.limit() == 0 {
        return Err(Error::new(file, None, TOO_LARGE));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|byte| *byte == b'\n').count();
        Error::new(file, line.try_into().ok(), "this is not UTF-8 text")
    })
}

/// Hidden entries are editors' scratch files, or the versions behind a ConfigMap's links.
pub fn walk(root: &Path) -> impl Iterator<Item = walkdir::Result<DirEntry>> {
    let entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    // A dangling link, such as Emacs's lock, fails before the filter sees it.
    let dangling = |error: &walkdir::Error| error.depth() > 0 && error.path().is_some_and(is_hidden);
    entries
        .filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path()))
        .filter(move |entry| !entry.as_ref().is_err_and(dangling))
}

pub fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

pub fn is_manifest(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}
