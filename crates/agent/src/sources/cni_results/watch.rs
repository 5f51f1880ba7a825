//! Watches the folders of CNI results, and keeps only the live ones.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs, io, iter, mem,
    net::IpAddr,
    os::unix::fs::MetadataExt,
    path::{self, Path, PathBuf},
    thread,
    time::{Duration, Instant, SystemTime},
};

use loader::inotify::{self, Inotify};
use notify::EventKindMask;
use policy::Sandbox;

use super::{kindnet, parse};

/// How often the folders and the links of the live results are looked for.
const RECHECK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(250);
/// A result holds the network's configuration and at most 256 KiB of annotations, twice.
const LARGEST_RESULT: u64 = 4 << 20;
/// Stale results pile up by the hundred thousand, so they are read this many at a time.
const CHUNK: usize = 1000;

/// Reports the live sandboxes once the folders have been read or found unreadable, and again after
/// each change, with the addresses of those whose links have gone. `links` gives the names of the
/// node's links. `set_error` is told when inotify is exhausted, and when that is over. It blocks for ever.
///
/// Each runtime has its own folder, so it is enough that one of them exists.
pub fn watch(
    folders: &[PathBuf],
    links: impl Fn() -> io::Result<HashSet<String>>,
    report: impl Fn(Vec<Sandbox>, Vec<IpAddr>),
    set_error: impl Fn(Option<String>),
) -> ! {
    let mut live = Live {
        links,
        report,
        results: BTreeMap::new(),
        reported: None,
        released: Vec::new(),
        last_error: None,
    };
    loop {
        if let Err(error) = live.watch(folders, || set_error(None))
            && live.last_error.replace(error.to_string()) != Some(error.to_string())
        {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
            if matches!(cause, Some(inotify::Error::NoWatches | inotify::Error::NoInstances)) {
                set_error(Some(error.to_string()));
            } else {
                tracing::warn!(
                    ?folders,
                    "cannot read the CNI results, so new pods wait for their status: {error}"
                );
            }
        }
        _ = live.reread();
        live.publish();
        thread::sleep(RETRY);
    }
}

struct Live<L, R> {
    links: L,
    report: R,
    results: BTreeMap<PathBuf, Sandbox>,
    reported: Option<Vec<Sandbox>>,
    released: Vec<IpAddr>,
    last_error: Option<String>,
}

impl<L: Fn() -> io::Result<HashSet<String>>, R: Fn(Vec<Sandbox>, Vec<IpAddr>)> Live<L, R> {
    /// Returns when a folder has been made, moved or removed. Their parents are not watched: they hold other
    /// programs' secrets, and may not be mounted.
    fn watch(&mut self, folders: &[PathBuf], recovered: impl Fn()) -> io::Result<()> {
        let watched = existing(folders)?;
        if watched.is_empty() {
            return Err(io::Error::other("no such folder"));
        }
        // Results are written in place, so one is whole when its writer closes it.
        let kinds = EventKindMask::ACCESS_CLOSE | EventKindMask::MODIFY_NAME | EventKindMask::REMOVE;
        let mut inotify = Inotify::new(kinds).map_err(io::Error::other)?;
        for folder in watched.keys() {
            fs::read_dir(folder)?;
            inotify.watch(folder).map_err(io::Error::other)?;
        }
        self.scan(&watched)?;
        if self.last_error.take().is_some() {
            tracing::info!(?folders, "the CNI results can be read");
            recovered();
        }
        let mut checked = Instant::now();
        loop {
            self.publish();
            let (first, mut paths, mut needs_scan) = (inotify.next(RECHECK), BTreeSet::new(), false);
            for event in first.into_iter().chain(iter::from_fn(|| inotify.next(Duration::ZERO)).take(CHUNK)) {
                needs_scan |= event.need_rescan();
                paths.extend(event.paths);
            }
            if needs_scan {
                self.scan(&watched)?;
            }
            if watched.keys().any(|folder| paths.contains(folder)) {
                return Ok(());
            }
            if checked.elapsed() >= RECHECK {
                checked = Instant::now();
                if existing(folders)? != watched {
                    return Ok(());
                }
            }
            self.update(&Vec::from_iter(paths))?;
        }
    }

    fn reread(&mut self) -> io::Result<()> {
        self.update(&Vec::from_iter(self.results.keys().cloned()))
    }

    fn scan(&mut self, folders: &Folders) -> io::Result<()> {
        self.reread()?;
        for folder in folders.keys() {
            let mut paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).peekable();
            while paths.peek().is_some() {
                self.update(&Vec::from_iter(paths.by_ref().take(CHUNK)))?;
            }
        }
        Ok(())
    }

    /// Reads these files again, and forgets every result whose links are gone.
    fn update(&mut self, paths: &[PathBuf]) -> io::Result<()> {
        let (mut removed, mut without_links) = (Vec::new(), Vec::new());
        for path in paths {
            match read(path) {
                // Without a link it would never go stale.
                Ok(Some(result)) if result.links.is_empty() => without_links.push((path.clone(), result)),
                Ok(Some(result)) => _ = self.results.insert(path.clone(), result),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    removed.extend(self.results.remove(path))
                }
                // A file that is being rewritten leaves its last version in force.
                Ok(None) | Err(_) => {}
            }
        }
        self.results.extend(kindnet::with_links(without_links).map_err(io::Error::other)?);
        // A link is made before its result, so this list has those of all that are live.
        if self.results.is_empty() && removed.is_empty() {
            return Ok(());
        }
        let links = (self.links)()?;
        let is_stale = |result: &Sandbox| !result.links.iter().all(|link| links.contains(link));
        // A file that someone has merely deleted releases nothing.
        removed.retain(is_stale);
        removed.extend(self.results.extract_if(.., |_, result| is_stale(result)).map(|(_, result)| result));
        let was_live = |result: &Sandbox| self.reported.iter().flatten().any(|sandbox| sandbox == result);
        self.released.extend(removed.into_iter().filter(was_live).flat_map(|result| result.addresses));
        Ok(())
    }

    fn publish(&mut self) {
        // Some plugins name a link after its pod, and the pod's next sandbox gets the same one.
        let mut newest: BTreeMap<&[String], &Sandbox> = BTreeMap::new();
        for sandbox in self.results.values() {
            let known = newest.entry(&sandbox.links).or_insert(sandbox);
            if sandbox.recorded > known.recorded {
                *known = sandbox;
            }
        }
        let sandboxes = Vec::from_iter(newest.into_values().cloned());
        if self.reported.as_ref() != Some(&sandboxes) {
            self.reported = Some(sandboxes.clone());
            (self.report)(sandboxes, mem::take(&mut self.released));
        }
    }
}

/// Each with what tells it from a later folder of its name.
type Folders = BTreeMap<PathBuf, (u64, u64, Option<SystemTime>)>;

fn existing(folders: &[PathBuf]) -> io::Result<Folders> {
    let mut all = Folders::new();
    for folder in folders {
        match fs::metadata(folder) {
            Ok(found) => {
                _ = all.insert(path::absolute(folder)?, (found.dev(), found.ino(), found.created().ok()))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(all)
}

fn read(path: &Path) -> io::Result<Option<Sandbox>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > LARGEST_RESULT {
        return Ok(None);
    }
    Ok(parse(&fs::read(path)?, metadata.modified()?))
}
