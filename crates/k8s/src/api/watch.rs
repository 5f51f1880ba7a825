//! Lists one kind and then watches it, for ever.
//!
//! `kube-runtime`'s watcher is not used: it skips an event that it cannot decode, puts no time
//! limit on a list, and hides the bookmarks and reconnections that show the server to be alive.

use std::time::{Duration, Instant};

use kube::{
    api::{ListParams, WatchParams},
    core::Request,
};
use policy::Event;

use tokio::{
    sync::{Notify, watch},
    time::{error::Elapsed, timeout},
};

use super::{
    Api,
    answer::{Answer, News},
    describe,
    gate::Gate,
    ledger::{Ledger, List},
};
use crate::{
    Source, Update,
    objects::{Object, WireError},
};

/// A page of JSON is held whole, so this bounds the memory that a list takes.
const JSON_PAGE: u32 = 100;
/// One of protobuf is not, and is bounded only for the server's sake.
const PROTOBUF_PAGE: u32 = 2000;
/// The server ends each watch after this long, so a healthy connection is never quiet for longer.
const WATCH_SECONDS: u32 = 20;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// While a CRD is installed or removed, the server says 404, 410 or 429 for a moment.
const QUIET_TRIES: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe(.0))]
    Client(#[from] kube::Error),
    #[error("cannot build the request: {0}")]
    Request(#[from] kube::core::request::Error),
    #[error("the answer broke off: {0}")]
    Stream(#[from] std::io::Error),
    #[error("an answer is not understood: {0}")]
    Event(#[from] serde_json::Error),
    #[error("an answer is not understood: {0}")]
    Wire(#[from] WireError),
    #[error("the API server has gone silent")]
    Silent(#[from] Elapsed),
    #[error("the API server has the kind only as {0}, which this version of podfence cannot read")]
    Version(String),
    /// What went wrong in a command that ran in a pod.
    #[error("{0}")]
    Command(String),
}

impl Error {
    /// Whether the watch cannot go on from its last version: that is too old (410) or too new
    /// (504, after etcd was restored), the kind has gone (404), or an event has been lost.
    pub(super) fn needs_list(&self) -> bool {
        match self {
            Self::Event(error) => !error.is_eof(),
            Self::Wire(_) => true,
            _ => matches!(self.code(), Some(404 | 410 | 504)),
        }
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Client(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        }
    }

    pub(super) fn is_lost_connection(&self) -> bool {
        matches!(self, Self::Stream(_) | Self::Silent(_))
    }
}

pub(super) struct Watch<'a, O: Object> {
    api: &'a Api,
    source: Source,
    field_selector: Option<String>,
    gate: &'a Gate<'a>,
    outlet: &'a dyn Fn(Update),
    ledger: Ledger<O>,
    /// Where to watch from, once a list is complete.
    version: Option<String>,
    /// Whether the kind is known to have no CRD.
    absent: bool,
    quiet_tries: usize,
    relists: watch::Receiver<()>,
    /// Whether a relist is still owed.
    asked: bool,
}

impl<'a, O: Object> Watch<'a, O> {
    pub fn new(api: &'a Api, gate: &'a Gate<'a>, outlet: &'a dyn Fn(Update)) -> Self {
        Self {
            api,
            source: Source::Watch(O::KIND),
            field_selector: None,
            gate,
            outlet,
            ledger: Ledger::default(),
            version: None,
            absent: false,
            quiet_tries: 0,
            relists: api.relists.subscribe(),
            asked: false,
        }
    }

    pub fn only(self, source: Source, field_selector: String) -> Self {
        Self { source, field_selector: Some(field_selector), ..self }
    }

    /// Takes back all that it has reported.
    pub fn end(mut self) {
        self.gate.forget(self.source);
        let events = self.ledger.replace(List::default());
        self.gate.update(Update::of(events, Instant::now()));
    }

    pub async fn run(&mut self) {
        let mut delay = FIRST_RETRY;
        loop {
            self.version = self.version.take().filter(|_| !self.must_relist());
            let started = Instant::now();
            let resumed = self.version.is_some();

            if let Err(error) = self.list_and_watch().await {
                if error.needs_list() {
                    self.version = None;
                    // A server that has restarted says so at once, and is ready for the list.
                    delay = if resumed { FIRST_RETRY } else { delay };
                }

                self.gate.failed(self.source, &error);
                let expected = O::CUSTOM && matches!(error.code(), Some(404 | 410 | 429));
                if expected && self.quiet_tries < QUIET_TRIES {
                    self.quiet_tries += 1;
                } else {
                    self.gate.sink.trouble(self.source, Some(error.to_string()));
                    self.api.reconnect().await;
                }
            }

            // Whatever ends early is paced, with or without an error.
            if started.elapsed() > LONGEST_RETRY || self.must_relist() {
                delay = FIRST_RETRY;
            } else {
                tokio::select! {
                    _ = timeout(delay.mul_f64(0.5 + fastrand::f64() / 2.0), self.gate.recovery()) => {}
                    () = Self::relist_wanted(self.relists.clone()) => {}
                }
                delay = LONGEST_RETRY.min(delay * 2);
            }
        }
    }

    async fn list_and_watch(&mut self) -> Result<(), Error> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => match self.look().await? {
                Some(version) => version,
                None => return Ok(()),
            },
        };
        self.version = Some(version.clone());
        let (gate, source, relists) = (self.gate, self.source, self.relists.clone());
        tokio::select! {
            outcome = self.watch(version) => outcome,
            () = gate.doubt(source) => Ok(()),
            () = Self::relist_wanted(relists) => Ok(()),
        }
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
    async fn look(&mut self) -> Result<Option<String>, Error> {
        let (was_absent, began) = (self.absent, Instant::now());
        self.asked |= self.must_relist();
        self.relists.mark_unchanged();
        let (events, version) = if O::CUSTOM && self.is_absent().await? {
            if was_absent && !self.asked {
                return Ok(None);
            }
            (self.ledger.replace(List::default()), None)
        } else {
            self.list().await.map(|(events, version)| (events, Some(version)))?
        };
        self.asked = false;
        let current = vec![(O::KIND, began)];
        (self.outlet)(Update { completes: vec![O::KIND], current, ..Update::of(events, Instant::now()) });
        Ok(version)
    }

    /// Whether the kind has no CRD. Discovery lags while the API server starts, so its word alone
    /// never takes a policy away.
    async fn is_absent(&mut self) -> Result<bool, Error> {
        let mut absent = !self.api.serves::<O>().await?;
        if absent && (!self.absent || self.asked) {
            match self.api.send(Request::new(O::PATH).list(&ListParams::default().limit(1))).await {
                Ok(_) => absent = false,
                Err(error) if error.code() == Some(404) => {}
                // Rights are checked first, also for a kind that does not exist.
                Err(error) if error.code() == Some(403) && self.ledger.is_empty() => {
                    self.api.check_started().await?;
                    absent = !self.api.serves::<O>().await?;
                }
                Err(error) => return Err(error),
            }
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
        self.gate.watching(self.source);
        self.gate.sink.heard(self.source);
    }

    async fn watch(&mut self, version: String) -> Result<(), Error> {
        let params = WatchParams { field_selector: self.field_selector.clone(), ..WatchParams::default() };
        let request = Request::new(O::PATH).watch(&params.timeout(WATCH_SECONDS), &version)?;
        let client = self.api.client();
        let mut answer = timeout(SILENCE, Answer::to(request, &client)).await??;
        self.accepted();
        while let Some((news, received)) = timeout(SILENCE, answer.event()).await?? {
            self.gate.sink.heard(self.source);
            self.event(news, received);
        }
        Ok(())
    }

    /// Reports nothing until the last page, because a partial list would read as deletions.
    /// No version is asked for, so the answer is never older than what was seen before.
    async fn list(&mut self) -> Result<(Vec<Event>, String), Error> {
        let mut params = ListParams { field_selector: self.field_selector.clone(), ..ListParams::default() }
            .limit(JSON_PAGE);
        let (mut list, mut seen, client) = (List::default(), 0_usize, self.api.client());
        let (gate, source, progress) = (self.gate, self.source, Notify::new());
        loop {
            let answer =
                timeout(SILENCE, Answer::to(Request::new(O::PATH).list(&params)?, &client)).await??;
            params.limit = Some(if answer.is_protobuf() { PROTOBUF_PAGE } else { JSON_PAGE });
            let page = answer.page(|object: O| {
                seen += 1;
                self.ledger.add_to(&mut list, object);
                // A long page may be slow, for as long as it keeps coming.
                if seen.is_multiple_of(JSON_PAGE as usize) {
                    gate.listing(source);
                    progress.notify_one();
                }
            });
            let end = tokio::select! {
                end = page => end?,
                silence = stall(&progress) => return Err(silence.into()),
            };
            gate.listing(source);
            params.continue_token = end.r#continue.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let events = self.ledger.replace(list);
                self.gate.sink.count(O::KIND, events.len().max(seen), seen.saturating_sub(events.len()));
                return Ok((events, end.resource_version));
            }
        }
    }

    fn event(&mut self, news: News<O>, received: Instant) {
        match &news {
            News::Present(object) | News::Deleted(object) => {
                self.version.clone_from(&object.metadata().resource_version)
            }
            News::Bookmark(version) => return self.version.clone_from(version),
        }
        let event = self.ledger.take(news);
        let filtered = event.is_none();
        if let Some(event) = event {
            (self.outlet)(Update::of(vec![event], received));
        }
        self.gate.sink.count(O::KIND, 1, filtered.into());
    }
}

/// Completes once there has been no sign of progress for too long.
async fn stall(progress: &Notify) -> Elapsed {
    loop {
        if let Err(silence) = timeout(SILENCE, progress.notified()).await {
            return silence;
        }
    }
}
