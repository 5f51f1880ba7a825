//! Lists one kind and then watches it, for ever.
//!
//! `kube-runtime`'s watcher is not used: it skips an event that it cannot decode, puts no time
//! limit on a list, and hides the bookmarks and reconnections that show the server to be alive.

use std::{
    collections::HashMap,
    pin::pin,
    time::{Duration, Instant},
};

use futures::{AsyncBufReadExt, TryStreamExt};
use kube::{
    api::{ListParams, WatchEvent, WatchParams},
    core::Request,
};
use serde::Deserialize;
use tokio::time::{error::Elapsed, timeout};

use super::{Api, describe, gate::Gate, ledger::Ledger};
use crate::{Source, Update, objects::Object};

/// A page is held whole while it is decoded, so this bounds the memory that a list takes.
const PAGE_SIZE: u32 = 100;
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
    #[error("the watch broke off: {0}")]
    Stream(#[from] std::io::Error),
    #[error("an answer is not understood: {0}")]
    Event(#[from] serde_json::Error),
    #[error("the API server has gone silent")]
    Silent(#[from] Elapsed),
    #[error("the API server has the kind only as {0}, which this version of podfence cannot read")]
    Version(String),
}

impl Error {
    /// Whether the watch cannot go on from its last version: that is too old (410) or too new
    /// (504, after etcd was restored), the kind has gone (404), or an event has been lost.
    pub(super) fn needs_list(&self) -> bool {
        match self {
            Self::Event(error) => !error.is_eof(),
            _ => matches!(self.code(), Some(404 | 410 | 504)),
        }
    }

    pub(super) fn code(&self) -> Option<u16> {
        match self {
            Self::Client(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        }
    }

    pub(super) fn is_lost_connection(&self) -> bool {
        matches!(self, Self::Stream(_) | Self::Silent(_))
    }
}

#[derive(Deserialize)]
struct Page<O> {
    metadata: PageMetadata,
    items: Option<Vec<O>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: Option<String>,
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
}

impl<'a, O: Object> Watch<'a, O> {
    pub fn new(api: &'a Api, gate: &'a Gate<'a>, outlet: &'a dyn Fn(Update)) -> Self {
        Self {
            api,
            source: Source::Watch(O::KIND),
            field_selector: None,
            gate,
            outlet,
            ledger: Ledger::new(),
            version: None,
            absent: false,
            quiet_tries: 0,
        }
    }

    pub fn only(self, source: Source, field_selector: String) -> Self {
        Self { source, field_selector: Some(field_selector), ..self }
    }

    /// Takes back all that it has reported.
    pub fn end(mut self) {
        self.gate.forget(self.source);
        let events = self.ledger.replace(HashMap::new());
        self.gate.update(Update { events, completes: Vec::new(), received: Instant::now() });
    }

    pub async fn run(&mut self) {
        let mut delay = FIRST_RETRY;
        loop {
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
            if started.elapsed() > LONGEST_RETRY {
                delay = FIRST_RETRY;
            } else {
                _ = timeout(delay.mul_f64(0.5 + fastrand::f64() / 2.0), self.gate.recovery()).await;
                delay = LONGEST_RETRY.min(delay * 2);
            }
        }
    }

    async fn list_and_watch(&mut self) -> Result<(), Error> {
        let version = match self.version.clone() {
            Some(version) => version,
            None if O::CUSTOM && self.is_absent().await? => return Ok(()),
            None => self.list().await?,
        };
        self.version = Some(version.clone());
        let (gate, source) = (self.gate, self.source);
        tokio::select! {
            outcome = self.watch(version) => outcome,
            () = gate.doubt(source) => Ok(()),
        }
    }

    /// Whether the kind has no CRD. Discovery lags while the API server starts, so its word alone
    /// never takes a policy away.
    async fn is_absent(&mut self) -> Result<bool, Error> {
        let mut absent = !self.api.serves::<O>().await?;
        if absent && !self.absent {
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
            let events = self.ledger.replace(HashMap::new());
            (self.outlet)(Update { events, completes: vec![O::KIND], received: Instant::now() });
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
        let mut lines = pin!(timeout(SILENCE, client.request_stream(request)).await??.lines());
        self.accepted();
        while let Some(line) = timeout(SILENCE, lines.try_next()).await?? {
            self.gate.sink.heard(self.source);
            self.event(&line)?;
        }
        Ok(())
    }

    /// Reports nothing until the last page, because a partial list would read as deletions.
    /// No version is asked for, so the answer is never older than what was seen before.
    async fn list(&mut self) -> Result<String, Error> {
        let mut params = ListParams { field_selector: self.field_selector.clone(), ..ListParams::default() }
            .limit(PAGE_SIZE);
        let mut list = HashMap::new();
        let mut seen = 0;
        loop {
            let request = Request::new(O::PATH).list(&params)?;
            let page: Page<O> = timeout(SILENCE, self.api.client().request(request)).await??;
            self.gate.listing(self.source);
            for object in page.items.into_iter().flatten() {
                seen += 1;
                if let (id, Some(model)) = self.ledger.convert(object) {
                    list.insert(id, model);
                }
            }
            params.continue_token = page.metadata.r#continue.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let events = self.ledger.replace(list);
                self.gate.sink.count(O::KIND, events.len().max(seen), seen.saturating_sub(events.len()));
                (self.outlet)(Update { events, completes: vec![O::KIND], received: Instant::now() });
                return Ok(page.metadata.resource_version);
            }
        }
    }

    fn event(&mut self, line: &str) -> Result<(), Error> {
        let received = Instant::now();
        let (object, deleted): (O, bool) = match serde_json::from_str(line)? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
            WatchEvent::Deleted(object) => (object, true),
            WatchEvent::Bookmark(bookmark) => {
                self.version = Some(bookmark.metadata.resource_version);
                return Ok(());
            }
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        };
        self.version.clone_from(&object.metadata().resource_version);
        let (id, model) = if deleted { (object.id(), None) } else { self.ledger.convert(object) };
        let event = self.ledger.put(id, model);
        let filtered = event.is_none();
        if let Some(event) = event {
            (self.outlet)(Update { events: vec![event], completes: Vec::new(), received });
        }
        self.gate.sink.count(O::KIND, 1, filtered.into());
        Ok(())
    }
}
