//! Reads, writes and removes files that must survive a power cut, in folders that others can write.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Read},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use tempfile::NamedTempFile;

/// A killed writer leaves a file whose name starts with this.
pub const TEMPORARY_PREFIX: &str = ".podfence-";

/// Opens a regular file. It follows no link, and waits for no pipe.
pub fn open(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

pub fn read(path: &Path, most_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(most_bytes as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > most_bytes {
        return Err(io::Error::other(format!("it has more than {most_bytes} bytes")));
    }
    Ok(bytes)
}

/// Replaces whatever is at the path in one step.
pub fn write(path: &Path, mode: u32, content: impl Read) -> io::Result<()> {
    stage(path, mode, content)?.persist(path)?;
    sync_folder(path)
}

/// The same, unless something is at the path.
pub fn write_if_absent(path: &Path, mode: u32, content: impl Read) -> io::Result<()> {
    match stage(path, mode, content)?.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => sync_folder(path),
    }
}

/// A missing file is no error, not even on a read-only file system.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        _ => fs::remove_file(path).and_then(|()| sync_folder(path)),
    }
}

fn stage(path: &Path, mode: u32, mut content: impl Read) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix_in(TEMPORARY_PREFIX, folder(path))?;
    io::copy(&mut content, file.as_file_mut())?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    Ok(file)
}

pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(folder(path))?.sync_all()
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
