//! Lists one kind and then watches it, for ever, as client-go's reflector does.
//!
//! `kube-runtime`'s watcher is not used: it reads no protobuf, goes on past an event that it cannot
//! decode, puts no time limit on a list, and hides the bookmarks and reconnections that show the
//! server to be alive.
//!
//! Unlike client-go's, it does not resume after an outage. etcd may have been restored meanwhile and
//! have passed the last version again, and then nothing shows that this version means another state.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use kube::{
    Resource,
    api::{ApiResource, DynamicObject, ListParams, WatchParams},
    core::Request,
};
use policy::Event;
use tokio::{
    sync::{Notify, watch},
    time::{error::Elapsed, timeout},
};

use super::{
    barrier::Barrier,
    protobuf::Decoder,
    response::Response,
    revision, stagger,
    store::{Change, Store},
};
use crate::{Api, RequestError, Source, Update, objects::Object};

/// No page is held whole, so these are for the server's sake.
const JSON_PAGE: u32 = 500;
const PROTOBUF_PAGE: u32 = 2000;
/// Until the encoding is known. A page of so few is often too short for the server to compress.
const FIRST_PAGE: u32 = 100;
/// So many objects of a page count as progress.
const PROGRESS: usize = 100;
/// The server ends each watch after this long, so a healthy connection is never quiet for longer.
const WATCH_SECONDS: u32 = 20;
const WATCH_TIME: Duration = Duration::from_secs(WATCH_SECONDS as u64);
const IDLE_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// A watch is resumed only this soon after the last one, which is too short a time for a restore.
const LONGEST_GAP: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// The jitter adds up to as much again.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .without_max_times();
/// While a CRD is installed or removed, the server says 404, 410 or 429 for a moment.
const QUIET_TRIES: usize = 4;

pub(super) struct Reflector<'a, O: Object> {
    api: &'a Api,
    source: Source,
    /// For a custom kind, the version that was last found to be served.
    resource: ApiResource,
    field_selector: Option<String>,
    decoder: Option<Decoder<O>>,
    barrier: &'a Barrier<'a>,
    emit: &'a dyn Fn(Update),
    store: Store<O>,
    /// The last version that was seen.
    version: String,
    /// Whether a list is complete, so that a watch can go on from that version.
    listed: bool,
    /// When the last list or watch ended, unless there has been an outage since.
    in_step_at: Option<Instant>,
    /// Whether the kind is known to have no CRD.
    absent: bool,
    quiet_tries: usize,
    relists: watch::Receiver<()>,
    /// Whether a relist was asked for and has not succeeded yet.
    relist_pending: bool,
    /// Whether its next list waits for its turn among the agents. `None` if no list ever does.
    is_staggered: Option<bool>,
}

impl<'a, O: Object> Reflector<'a, O> {
    pub fn new(api: &'a Api, barrier: &'a Barrier<'a>, emit: &'a dyn Fn(Update)) -> Self {
        Self {
            api,
            source: Source::Watch(O::KIND),
            resource: O::resource(),
            field_selector: None,
            decoder: None,
            barrier,
            emit,
            store: Store::new(api.memory_limit),
            version: String::new(),
            listed: false,
            in_step_at: None,
            absent: false,
            quiet_tries: 0,
            relists: api.relists.subscribe(),
            relist_pending: false,
            is_staggered: None,
        }
    }

    pub fn select(self, source: Source, field_selector: String) -> Self {
        Self { source, field_selector: Some(field_selector), ..self }
    }

    /// Protobuf cannot tell which fields are unknown, so no policy is read from it.
    pub fn protobuf(self, decoder: Decoder<O>) -> Self {
        Self { decoder: Some(decoder), ..self }
    }

    /// Has the next run begin with a list of these objects. Any list after that one waits for its turn.
    pub fn start_over(&mut self, field_selector: Option<String>, is_urgent: bool) {
        (self.field_selector, self.is_staggered, self.listed) = (field_selector, Some(!is_urgent), false);
    }

    /// Reports all of its objects as deleted.
    pub fn end(mut self) {
        self.barrier.forget(self.source);
        let events = self.store.clear();
        self.barrier.update(Update::of(events, Instant::now()));
    }

    pub async fn run(&mut self) {
        let mut backoff = BACKOFF.build();
        loop {
            self.listed &= !self.must_relist() && !self.store.wants_list();
            let (started, resumed, mut least_wait) = (Instant::now(), self.listed, None);

            let outcome = self.list_and_watch().await;
            // The server is back, so the list need not wait as long as the last retry did.
            if outcome.is_ok() && resumed && !self.listed {
                backoff = BACKOFF.build();
            }
            if let Err(error) = outcome {
                self.in_step_at = self.in_step_at.filter(|_| error.is_refusal());
                least_wait = matches!(error, RequestError::StaleCache).then_some(WATCH_TIME);
                if error.needs_list() {
                    self.listed = false;
                    // A server that has restarted says so at once, and is ready for the list.
                    if resumed {
                        backoff = BACKOFF.build();
                    }
                }

                self.barrier.failed(self.source, &error);
                let expected = O::CUSTOM && matches!(error.code(), Some(404 | 410 | 429));
                if expected && self.quiet_tries < QUIET_TRIES {
                    self.quiet_tries += 1;
                } else {
                    self.barrier.sink.set_error(self.source, Some(error.to_string()));
                    self.api.reconnect().await;
                }
            }

            // Whatever ends early is paced, with or without an error.
            if let Some(wait) = least_wait {
                _ = timeout(wait, Self::relist_wanted(self.relists.clone())).await;
            } else if started.elapsed() > LONGEST_RETRY || self.must_relist() {
                backoff = BACKOFF.build();
            } else {
                tokio::select! {
                    _ = timeout(backoff.next().unwrap_or(LONGEST_RETRY), self.barrier.recovery()) => {}
                    () = Self::relist_wanted(self.relists.clone()) => {}
                }
            }
        }
    }

    async fn list_and_watch(&mut self) -> Result<(), RequestError> {
        let resumed = self.listed;
        if !resumed {
            let Some(version) = self.sync().await? else { return Ok(()) };
            if revision::is_older(&version, &self.version) {
                revision::check_cache::<O>(self.api, &self.resource).await?;
            }
            (self.version, self.listed, self.in_step_at) = (version, true, Some(Instant::now()));
        }
        let (barrier, source, relists) = (self.barrier, self.source, self.relists.clone());
        tokio::select! {
            outcome = self.watch(resumed) => outcome,
            () = barrier.other_interrupted(source) => {
                self.in_step_at = None;
                Ok(())
            }
            () = Self::relist_wanted(relists) => Ok(()),
        }
    }

    fn request(&self) -> Request {
        Request::new(DynamicObject::url_path(&self.resource, None))
    }

    fn must_relist(&self) -> bool {
        Api::RELISTED.contains(&O::KIND) && self.relists.has_changed().unwrap_or(false)
    }

    async fn relist_wanted(mut relists: watch::Receiver<()>) {
        if !Api::RELISTED.contains(&O::KIND) || relists.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Reports the kind as it is now, and returns the version to watch from if there is such a kind.
    async fn sync(&mut self) -> Result<Option<String>, RequestError> {
        if self.is_staggered == Some(true) {
            stagger::wait(self.api, || self.barrier.listing(self.source)).await;
        }
        let (was_absent, began) = (self.absent, Instant::now());
        self.relist_pending |= self.must_relist();
        self.relists.mark_unchanged();
        let (events, version) = if O::CUSTOM && self.is_absent().await? {
            if was_absent && !self.relist_pending {
                return Ok(None);
            }
            (self.store.clear(), None)
        } else {
            self.list().await.map(|(events, version)| (events, Some(version)))?
        };
        (self.relist_pending, self.is_staggered) = (false, self.is_staggered.map(|_| true));
        let current = vec![(O::KIND, began)];
        (self.emit)(Update { synced: vec![O::KIND], current, ..Update::of(events, Instant::now()) });
        Ok(version)
    }

    /// Whether the kind has no CRD. Discovery lags while the API server starts, so a policy is never
    /// removed on discovery alone.
    async fn is_absent(&mut self) -> Result<bool, RequestError> {
        let mut served = self.api.discover::<O>().await?;
        if served.is_none() && (!self.absent || self.relist_pending) {
            served = match self.api.probe::<O>().await {
                // Permissions are checked first, also for a kind that does not exist.
                Err(error) if error.code() == Some(403) && self.store.is_empty() => {
                    self.api.check_started().await?;
                    self.api.discover::<O>().await?
                }
                outcome => outcome?,
            };
        }
        let absent = served.is_none();
        if let Some(resource) = served.filter(|resource| *resource != self.resource) {
            tracing::info!("reading {} as {}", O::KIND, resource.api_version);
            self.resource = resource;
        }
        if absent && !self.absent {
            tracing::info!("the cluster has no {} CRD", O::KIND);
        } else if self.absent && !absent {
            tracing::info!("the {} CRD has been installed", O::KIND);
        }
        if absent {
            self.accepted();
        }
        self.absent = absent;
        Ok(absent)
    }

    fn accepted(&mut self) {
        self.quiet_tries = 0;
        self.barrier.watching(self.source);
        self.barrier.sink.responded(self.source);
    }

    async fn watch(&mut self, resumed: bool) -> Result<(), RequestError> {
        let params = WatchParams { field_selector: self.field_selector.clone(), ..WatchParams::default() };
        let request = self.request().watch(&params.timeout(WATCH_SECONDS), &self.version)?;
        let (client, due_to_end) = (self.api.client(), Instant::now() + WATCH_TIME);
        let response = timeout(IDLE_TIMEOUT, Response::to(request, &client, self.decoder)).await??;
        // Deciding this only now spares the server a list for each watch that fails.
        if self.in_step_at.is_none_or(|time| time.elapsed() > LONGEST_GAP) {
            tracing::info!(source = self.source.as_str(), "the watch was interrupted, so it lists again");
            self.barrier.interrupted(self.source);
            self.listed = false;
            return Ok(());
        }
        self.accepted();
        let (api, resource, version) = (self.api, self.resource.clone(), self.version.clone());
        tokio::select! {
            outcome = self.read_events(response) => outcome?,
            error = revision::went_back::<O>(api, &resource, &version), if resumed => return Err(error),
        }
        // The server ends the watches of a CRD that has changed, and it may have a newer version now.
        self.listed &= !O::CUSTOM || due_to_end.saturating_duration_since(Instant::now()).is_zero();
        // An agent that was frozen reads the end late.
        self.in_step_at = Some(due_to_end.min(Instant::now()));
        Ok(())
    }

    async fn read_events(&mut self, mut response: Response<O>) -> Result<(), RequestError> {
        while let Some((change, received)) = timeout(IDLE_TIMEOUT, response.event()).await?? {
            self.barrier.sink.responded(self.source);
            self.event(change, received);
            self.barrier.room().await;
        }
        Ok(())
    }

    /// Reports nothing until the last page, because a partial list would read as deletions.
    /// No version is asked for, so the answer is never older than what was seen before.
    async fn list(&mut self) -> Result<(Vec<Event>, String), RequestError> {
        let mut params = ListParams { field_selector: self.field_selector.clone(), ..ListParams::default() }
            .limit(FIRST_PAGE);
        let (mut list, mut seen, client) = (self.store.empty_list(), 0_usize, self.api.client());
        let (barrier, source, progress) = (self.barrier, self.source, Notify::new());
        loop {
            let response =
                timeout(IDLE_TIMEOUT, Response::to(self.request().list(&params)?, &client, self.decoder))
                    .await??;
            params.limit = Some(if response.is_protobuf() { PROTOBUF_PAGE } else { JSON_PAGE });
            let page = response.page(|object: O| {
                seen += 1;
                self.store.add_to(&mut list, object);
                barrier.sink.responded(source);
                // A long page may be slow, for as long as it keeps coming.
                if seen.is_multiple_of(PROGRESS) {
                    barrier.listing(source);
                    progress.notify_one();
                }
            });
            let end = tokio::select! {
                end = page => end?,
                silence = stall(&progress) => return Err(silence.into()),
            };
            barrier.listing(source);
            params.continue_token = end.r#continue.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let events = self.store.replace(list);
                self.barrier.sink.count(O::KIND, events.len().max(seen), seen.saturating_sub(events.len()));
                return Ok((events, end.resource_version));
            }
        }
    }

    fn event(&mut self, change: Change<O>, received: Instant) {
        let version = match &change {
            Change::Applied(object) | Change::Deleted(object) => &object.metadata().resource_version,
            Change::Bookmark(version) => version,
        };
        match version {
            Some(version) => self.version.clone_from(version),
            None => self.listed = false,
        }
        if matches!(change, Change::Bookmark(_)) {
            return;
        }
        let events = self.store.apply(change);
        let filtered = events.is_empty();
        if !filtered {
            (self.emit)(Update::of(events, received));
        }
        self.barrier.sink.count(O::KIND, 1, filtered.into());
    }
}

/// Completes once there has been no sign of progress for too long.
async fn stall(progress: &Notify) -> Elapsed {
    loop {
        if let Err(silence) = timeout(IDLE_TIMEOUT, progress.notified()).await {
            return silence;
        }
    }
}
