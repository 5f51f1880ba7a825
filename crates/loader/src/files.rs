//! Finds manifest files and reads their text.

use std::{
    env,
    fs::{self, File},
    io::{self, Read, Seek},
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use tempfile::SpooledTempFile;
use walkdir::{DirEntry, WalkDir};

use crate::{error::Error, exclude::Exclude};

/// The path that means standard input.
pub const STDIN: &str = "-";
const MAX_SIZE: u64 = 1 << 30;
const TOO_LARGE: &str = "it is larger than the limit of 1 GiB";
const TOO_LARGE_TOGETHER: &str = "with the files before it, it is larger than the limit of 1 GiB";
/// A longer stream waits in a temporary file until its size is known.
const SPOOL_IN_MEMORY: usize = 32 << 20;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A file itself, or the manifests in a folder and its subfolders. `tolerate` is asked about each entry
/// that cannot be looked at.
fn find(
    path: &Path,
    exclude: &[Exclude],
    mut tolerate: impl FnMut(&walkdir::Error) -> bool,
) -> Result<Vec<PathBuf>, Error> {
    if path == Path::new(STDIN) {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in walk_without(path, exclude) {
        match entry {
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) if entry.depth() == 0 || is_manifest(entry.path()) => files.push(entry.into_path()),
            Err(error) if !tolerate(&error) => {
                let cause = error.io_error().map_or_else(|| error.to_string(), io::Error::to_string);
                return Err(Error::new(error.path().unwrap_or(path), None, cause));
            }
            _ => {}
        }
    }
    Ok(files)
}

/// The files of each path. If they are too large, alone or together, it fails before any is held in memory.
pub fn measure(paths: &[PathBuf]) -> Result<Vec<Vec<Input>>, Error> {
    let mut room = MAX_SIZE;
    paths
        .iter()
        .map(|path| find(path, &[], |_| false)?.iter().map(|file| Input::measure(file, &mut room)).collect())
        .collect()
}

pub struct Found {
    pub inputs: Vec<Input>,
    pub broken_links: Vec<PathBuf>,
}

/// The same past links that lead nowhere, or to a folder that is being read.
pub fn measure_tolerantly(paths: &[PathBuf], exclude: &[Exclude]) -> Result<Vec<Found>, Error> {
    let mut room = MAX_SIZE;
    let measure = |path: &PathBuf| {
        let mut broken_links = Vec::new();
        let files = find(path, exclude, |error| {
            let is_denied =
                error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
            let link = error
                .path()
                .filter(|link| error.depth() > 0 && !is_denied && link.is_symlink() && !link.exists());
            broken_links.extend(link.map(PathBuf::from));
            link.is_some() || error.loop_ancestor().is_some()
        })?;
        let inputs = files.iter().map(|file| Input::measure(file, &mut room)).collect::<Result<_, _>>()?;
        Ok(Found { inputs, broken_links })
    };
    paths.iter().map(measure).collect()
}

/// The text of one file, with its name for errors.
pub fn read_one(path: &Path) -> Result<(PathBuf, String), Error> {
    let mut room = MAX_SIZE;
    let (name, reader) = Input::measure(path, &mut room)?.open()?;
    read_text(&name, reader).map(|text| (name, text))
}

/// A file that is known to be within the limit.
pub struct Input {
    /// For errors.
    name: PathBuf,
    /// A regular file is opened only when it is read, since there may be more than can be open at once.
    stream: Option<Box<dyn Read>>,
}

impl Input {
    /// Takes its size out of `room`.
    fn measure(path: &Path, room: &mut u64) -> Result<Self, Error> {
        let is_stdin = path == Path::new(STDIN);
        let name = if is_stdin { Path::new("standard input") } else { path };
        let failed = |error| Error::new(name, None, error);
        let stdin = is_stdin.then(|| io::stdin().as_fd().try_clone_to_owned().map(File::from));
        let stdin = stdin.transpose().map_err(failed)?;
        let metadata = stdin.as_ref().map_or_else(|| fs::metadata(path), File::metadata).map_err(failed)?;
        let (size, stream) = if metadata.is_file() {
            (metadata.len(), stdin.map(|file| Box::new(file) as Box<dyn Read>))
        } else {
            let source = stdin.map_or_else(|| File::open(path), Ok).map_err(failed)?;
            let (size, spooled) = spool(source.take(*room + 1)).map_err(failed)?;
            (size, Some(Box::new(spooled) as Box<dyn Read>))
        };
        let refusal = if size > MAX_SIZE { TOO_LARGE } else { TOO_LARGE_TOGETHER };
        *room = room.checked_sub(size).ok_or_else(|| Error::new(name, None, refusal))?;
        Ok(Self { name: name.into(), stream })
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    pub fn open(self) -> Result<(PathBuf, Box<dyn Read>), Error> {
        let reader = match self.stream {
            Some(stream) => stream,
            None => Box::new(File::open(&self.name).map_err(|error| Error::new(&self.name, None, error))?),
        };
        Ok((self.name, reader))
    }
}

/// A pipe's size shows only at its end.
fn spool(mut source: impl Read) -> io::Result<(u64, SpooledTempFile)> {
    let mut spooled = SpooledTempFile::new(SPOOL_IN_MEMORY);
    let size = io::copy(&mut source, &mut spooled).map_err(|error| match error.kind() {
        io::ErrorKind::IsADirectory => error,
        _ => {
            io::Error::other(format!("cannot copy it to a temporary file in {:?}: {error}", env::temp_dir()))
        }
    })?;
    spooled.rewind()?;
    Ok((size, spooled))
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
    walk_without(root, &[])
}

fn walk_without(root: &Path, exclude: &[Exclude]) -> impl Iterator<Item = walkdir::Result<DirEntry>> {
    let entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    let is_left_out =
        move |path: &Path| is_hidden(path) || exclude.iter().any(|glob| glob.matches(root, path));
    // A dangling link, such as Emacs's lock, fails before the filter sees it.
    let dangling = move |error: &walkdir::Error| error.depth() > 0 && error.path().is_some_and(is_left_out);
    entries
        .filter_entry(move |entry| entry.depth() == 0 || !is_left_out(entry.path()))
        .filter(move |entry| !entry.as_ref().is_err_and(dangling))
}

pub fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

pub fn is_manifest(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}
