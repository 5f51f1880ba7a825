//! Watches manifest files for changes.
//!
//! A file that is being rewritten is empty or cut short for a moment, and would then read as
//! fewer policies. So files are read only once their writers have closed them and all is quiet.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    mem,
    path::{self, Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use k8s::{Sink, Source, Update};
use notify::{EventKind, EventKindMask, event::ModifyKind};
use policy::{Cluster, Kind};

use crate::{
    files::{is_hidden, is_manifest, walk},
    inotify::{self, Inotify},
    model::{Manifests, load},
};

/// Long enough for an editor that saves by renaming the old file away and writing a new one.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// How long a writer that has stopped writing, or a stream of changes, can hold a reading up.
const MAX_DELAY: Duration = Duration::from_secs(30);
/// How often files that could not be read are tried again without an event.
const RETRY: Duration = Duration::from_secs(1);

/// Reports the files' state and then each change. It blocks for ever.
///
/// Files that cannot be watched are not read either, since nothing would show that one is half written.
pub fn watch(paths: &[PathBuf], sink: &dyn Sink) -> ! {
    let mut state = Cluster::default();
    loop {
        let Err(error) = follow(paths, &mut state, sink);
        sink.set_error(Source::Files, Some(format!("cannot watch the files: {error}")));
        thread::sleep(RETRY);
    }
}

fn follow(paths: &[PathBuf], state: &mut Cluster, sink: &dyn Sink) -> Result<Infallible, inotify::Error> {
    let (mut changes, mut stale_since) = (Changes::new(paths)?, None);
    loop {
        changes.watch()?;
        let received = Instant::now();
        let loaded = load(paths);
        let is_stale = changes.settle(DEBOUNCE);
        if is_stale && stale_since.get_or_insert(received).elapsed() < MAX_DELAY {
            continue;
        }
        stale_since = None;
        sink.set_error(Source::Files, loaded.as_ref().err().map(ToString::to_string));
        if let Ok(manifests) = &loaded {
            report(manifests, state, received, sink);
        }
        if !is_stale {
            changes.settle(if loaded.is_ok() { Duration::MAX } else { RETRY });
        }
    }
}

fn report(manifests: &Manifests, state: &mut Cluster, received: Instant, sink: &dyn Sink) {
    manifests.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let cluster = manifests.cluster();
    let events = cluster.since(state);
    for kind in Kind::ALL {
        let changed = events.iter().filter(|event| event.kind() == kind).count();
        let seen = manifests.count(kind).max(changed);
        sink.count(kind, seen, seen - changed);
    }
    events.iter().for_each(|event| state.apply(event.clone()));
    sink.update(Update { synced: Kind::ALL.into(), ..Update::of(events, received) });
}

struct Changes {
    roots: Vec<PathBuf>,
    inotify: Inotify,
    watched: BTreeSet<PathBuf>,
    /// The folders whose every manifest matters, and the single paths that do.
    folders: BTreeSet<PathBuf>,
    files: BTreeSet<PathBuf>,
    /// The files that have been written to and not closed, with the time of the last write.
    writing: HashMap<PathBuf, Instant>,
}

impl Changes {
    fn new(paths: &[PathBuf]) -> Result<Self, inotify::Error> {
        Ok(Self {
            roots: paths.iter().map(path::absolute).collect::<Result<_, _>>().map_err(notify::Error::io)?,
            inotify: Inotify::new(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE)?,
            watched: BTreeSet::new(),
            folders: BTreeSet::new(),
            files: BTreeSet::new(),
            writing: HashMap::new(),
        })
    }

    /// Watches folders and never files, which saving replaces. A path is watched both where it
    /// is named and where its links lead.
    fn watch(&mut self) -> Result<(), inotify::Error> {
        let named = |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        self.folders.clear();
        let links = self.roots.iter().flat_map(|root| root.ancestors()).filter(|path| path.is_symlink());
        self.files = links.chain(self.roots.iter().map(PathBuf::as_path)).filter_map(named).collect();
        for entry in self.roots.iter().flat_map(|root| walk(root)).flatten() {
            let Ok(real) = entry.path().canonicalize() else { continue };
            if entry.file_type().is_dir() {
                self.folders.insert(real);
            } else if entry.depth() == 0 || entry.path_is_symlink() {
                self.files.insert(real);
            }
        }
        let parents = self.files.iter().filter_map(|path| path.parent());
        let wanted = parents.map(PathBuf::from).chain(self.folders.iter().cloned()).collect();
        let before = mem::replace(&mut self.watched, wanted);
        before.difference(&self.watched).for_each(|folder| self.inotify.unwatch(folder));
        for folder in &self.watched {
            match self.inotify.watch(folder) {
                Err(error) if !matches!(error, inotify::Error::NotFound) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Waits up to `limit` for a change, and then for it to end. Returns whether there was one.
    fn settle(&mut self, limit: Duration) -> bool {
        if !self.next_change(limit) {
            return false;
        }
        let started = Instant::now();
        loop {
            self.writing.retain(|_, written| written.elapsed() < MAX_DELAY);
            let busy = self.next_change(DEBOUNCE) && started.elapsed() < MAX_DELAY;
            if !busy && self.writing.is_empty() {
                return true;
            }
        }
    }

    fn next_change(&mut self, limit: Duration) -> bool {
        let started = Instant::now();
        while let Some(event) = self.inotify.next(limit.saturating_sub(started.elapsed())) {
            if self.is_relevant(&event) {
                return true;
            }
        }
        false
    }

    /// Whether an event can change what the files say.
    fn is_relevant(&mut self, event: &notify::Event) -> bool {
        let written = matches!(event.kind, EventKind::Modify(ModifyKind::Data(_)));
        let mut matters = event.need_rescan();
        for path in &event.paths {
            let in_folder = path.parent().is_some_and(|parent| self.folders.contains(parent));
            let read = self.files.contains(path) || in_folder && is_manifest(path) && !is_hidden(path);
            // A ConfigMap changes by swapping its `..data` link.
            matters |=
                read || path.ends_with("..data") || self.folders.contains(path) || in_folder && path.is_dir();
            if read && written {
                self.writing.insert(path.clone(), Instant::now());
            } else if !matches!(event.kind, EventKind::Modify(ModifyKind::Metadata(_))) {
                self.writing.remove(path);
            }
        }
        matters
    }
}
