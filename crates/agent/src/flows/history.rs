//! Keeps the flows in the state folder, so that they outlive the agent. It has a thread of its own, since a disk can stall.
//!
//! The file is a stable format: a record of `podfence flows -o json` on each line, of which the last for a flow counts.
//! A line that cannot be read is passed over.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    thread,
    time::Duration,
};

use super::{record::Record, store::FlowStore};
use crate::{files, state::StateDir};

const MODE: u32 = 0o600;
/// A file that has grown to this is written anew, with at most half as much.
const MOST_BYTES: usize = 8 << 20;
const RETRY: Duration = Duration::from_secs(5);

/// It blocks for ever.
pub fn keep(folder: &StateDir, store: &FlowStore) {
    let (path, mut last_failure) = (folder.flows_file(), None);
    folder.remove_temporary_files(Duration::from_secs(60));
    match read(&path) {
        Ok(records) => store.restore(records),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => tracing::warn!("the earlier flows in {path:?} are lost: {error}"),
    }
    loop {
        // Without the state podfence is not installed yet, or any more, and must leave nothing behind.
        if !folder.file().exists() {
            thread::sleep(Duration::from_secs(1));
            continue;
        }
        let failure = write(&path, store).err().map(|error| error.to_string());
        if let Some(cause) = &failure {
            if failure != last_failure {
                tracing::warn!("cannot write {path:?}, so flows may end with the agent: {cause}");
            }
            thread::sleep(RETRY);
        }
        last_failure = failure;
    }
}

fn read(path: &Path) -> io::Result<Vec<Record>> {
    let mut flows = HashMap::new();
    for line in BufReader::new(files::open(path)?.take(MOST_BYTES as u64)).split(b'\n') {
        if let Ok(record) = serde_json::from_slice::<Record>(&line?) {
            flows.insert(record.flow.clone(), record);
        }
    }
    Ok(flows.into_values().collect())
}

fn line(record: &Record) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    Ok(line)
}

/// Writes the file anew, and appends to it until it is full or has missed a record.
fn write(path: &Path, store: &FlowStore) -> io::Result<()> {
    let ((recent, mut later), mut bytes) = (store.since(Duration::MAX), Vec::new());
    for record in recent.into_iter().rev() {
        let line = line(&record)?;
        if bytes.len() + line.len() <= MOST_BYTES / 2 {
            bytes.extend(line);
        }
    }
    let mut size = bytes.len();
    files::write(path, MODE, io::Cursor::new(bytes))?;
    let mut file =
        File::options().append(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    while let Ok(record) = later.blocking_recv() {
        let line = line(&record)?;
        size += line.len();
        if size > MOST_BYTES {
            break;
        }
        file.write_all(&line)?;
    }
    thread::sleep(Duration::from_secs(1));
    Ok(())
}
