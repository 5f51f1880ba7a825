//! Watches the folder of CNI results, and keeps only the live ones.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    convert::Infallible,
    fs, io, iter, mem,
    net::IpAddr,
    os::unix::fs::MetadataExt,
    path::{self, Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use loader::inotify::{self, Inotify};
use notify::EventKindMask;
use policy::Sandbox;

use super::parse;

/// How often the folder and the links of the live results are looked for.
const RECHECK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(250);
/// A result holds the network's configuration and at most 256 KiB of annotations, twice.
const LARGEST_RESULT: u64 = 4 << 20;
/// Stale results pile up by the hundred thousand, so they are read this many at a time.
const CHUNK: usize = 1000;

/// Reports the live sandboxes once the folder has been read or found unreadable, and again after
/// each change, with the addresses of those whose links have gone. `links` gives the names of the
/// node's links. `set_error` is told when inotify is exhausted, and when that is over. It blocks for ever.
pub fn watch(
    folder: &Path,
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
        let Err(error) = live.watch(folder, || set_error(None));
        let is_new = live.last_error.replace(error.to_string()) != Some(error.to_string());
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        if is_new && matches!(cause, Some(inotify::Error::NoWatches | inotify::Error::NoInstances)) {
            set_error(Some(error.to_string()));
        } else if is_new {
            tracing::warn!(
                ?folder,
                "cannot read the CNI results, so new pods wait for their status: {error}"
            );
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
    /// The folder's parent is not watched: it holds other programs' secrets, and may not be mounted.
    fn watch(&mut self, folder: &Path, recovered: impl Fn()) -> io::Result<Infallible> {
        let folder = path::absolute(folder)?;
        let identity = || fs::metadata(&folder).map(|found| (found.dev(), found.ino(), found.created().ok()));
        let watched = identity()?;
        fs::read_dir(&folder)?;
        // Results are written in place, so one is whole when its writer closes it.
        let kinds = EventKindMask::ACCESS_CLOSE | EventKindMask::MODIFY_NAME | EventKindMask::REMOVE;
        let mut inotify = Inotify::new(kinds).map_err(io::Error::other)?;
        inotify.watch(&folder).map_err(io::Error::other)?;
        self.scan(&folder)?;
        if self.last_error.take().is_some() {
            tracing::info!(?folder, "the CNI results can be read");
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
                self.scan(&folder)?;
            }
            if paths.contains(&folder) || checked.elapsed() >= RECHECK {
                checked = Instant::now();
                if paths.contains(&folder) || identity()? != watched {
                    return Err(io::Error::other("the folder has been moved or removed"));
                }
            }
            self.update(&Vec::from_iter(paths))?;
        }
    }

    fn reread(&mut self) -> io::Result<()> {
        self.update(&Vec::from_iter(self.results.keys().cloned()))
    }

    fn scan(&mut self, folder: &Path) -> io::Result<()> {
        self.reread()?;
        let mut paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).peekable();
        while paths.peek().is_some() {
            self.update(&Vec::from_iter(paths.by_ref().take(CHUNK)))?;
        }
        Ok(())
    }

    /// Reads these files again, and forgets every result whose links are gone.
    fn update(&mut self, paths: &[PathBuf]) -> io::Result<()> {
        let mut removed = Vec::new();
        for path in paths {
            match read(path) {
                Ok(Some(result)) => _ = self.results.insert(path.clone(), result),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    removed.extend(self.results.remove(path))
                }
                // A file that is being rewritten leaves its last version in force.
                Ok(None) | Err(_) => {}
            }
        }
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

fn read(path: &Path) -> io::Result<Option<Sandbox>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > LARGEST_RESULT {
        return Ok(None);
    }
    Ok(parse(&fs::read(path)?, metadata.modified()?))
}
