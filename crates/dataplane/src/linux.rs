//! The dataplane of a real node.

use std::{
    collections::BTreeMap,
    mem,
    net::IpAddr,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use compiler::{Compiler, DEFAULT_DENY, DenyAction, DesiredTable, PAUSED, Settings, TABLE, TABLES, inspect};
use engine::Engine;
use jiff::Timestamp;
use netlink::{Bridges, Edit, Error, Lock, Nftables, PacketLog};
use nft::TableId;
use tokio::runtime::Handle;

use crate::{
    Dataplane, Event, PodInterfaces, Reconciler, Resync,
    conntrack::scanner::{Message, Scanner},
    metrics::Metrics,
};

const _: () = assert!(Lock::NFLOG_GROUP == compiler::NFLOG_GROUP);
const RENEWAL: Duration = Duration::from_secs(10);

pub struct Linux {
    nftables: Nftables,
    _lock: Arc<Lock>,
    reconcilers: BTreeMap<TableId, Reconciler>,
    scanner: mpsc::Sender<Message>,
    bridges: (Bridges, Handle),
    metrics: Arc<Metrics>,
    /// Whether counters are about to go, or have gone, so that they are to be read again after the commits.
    counters_changing: bool,
    /// When the default deny is next given its full time, if there is one.
    next_renewal: Option<Instant>,
    paused_until: Option<Timestamp>,
}

impl Linux {
    /// Takes the lock, and returns the packets that the tables log too. It must run within a Tokio runtime.
    pub fn open(
        settings: &Settings,
        metrics: Arc<Metrics>,
        report: impl Fn(Event) + Clone + Send + 'static,
    ) -> Result<(Self, PacketLog), Error> {
        let mut nftables = Nftables::open()?;
        let lock = Arc::new(Lock::try_acquire(&nftables)?.ok_or(Error::Locked(Lock::NFLOG_GROUP))?);
        nftables.check_modules(settings.deny_action == DenyAction::Reject, settings.flow_rate > 0)?;
        // Opened before the first read-back, it gets every edit which that could miss.
        let mut monitor = nftables.monitor(TABLES.map(|(table, _)| table).into())?;
        let (packets, (scanner, messages)) = (PacketLog::new(lock.clone())?, mpsc::channel());
        metrics.counters.lock().open()?;
        let reconcilers = TABLES.map(|ids| (ids.0, Reconciler::new(ids, metrics.clone()))).into();
        let mut linux = Self {
            nftables,
            _lock: lock,
            reconcilers,
            scanner: scanner.clone(),
            bridges: (Bridges::open()?, Handle::current()),
            metrics: metrics.clone(),
            counters_changing: false,
            next_renewal: settings.close_unclaimed.then(Instant::now),
            paused_until: None,
        };
        let (enforced, nftables) = linux.reconciler(TABLE);
        enforced.observe(move |progress| _ = scanner.send(Message::Table(progress)));
        let pause = enforced.adopt_switch(nftables, PAUSED)?;
        linux.note_pause(pause);

        let scanner = Scanner::new(messages, settings.revocation_mark, metrics, report.clone());
        let spawn = |name: &str| thread::Builder::new().name(name.into());
        spawn("conntrack").spawn(move || scanner.run()).map_err(Error::Thread)?;
        spawn("monitor")
            .spawn(move || {
                loop {
                    report(Event::Edited(monitor.wait()))
                }
            })
            .map_err(Error::Thread)?;
        Ok((linux, packets))
    }

    fn reconciler(&mut self, table: TableId) -> (&mut Reconciler, &mut Nftables) {
        (self.reconcilers.get_mut(&table).expect("TABLES names every table"), &mut self.nftables)
    }

    /// Reads the counters before a commit or a repair makes them anew.
    fn save_counters(&mut self) {
        if !mem::replace(&mut self.counters_changing, true) {
            self.metrics.counters.lock().collect();
        }
    }

    fn note_pause(&mut self, time: Option<Duration>) {
        let until = time.and_then(|time| Timestamp::now().checked_add(time).ok());
        match (mem::replace(&mut self.paused_until, until), until) {
            (_, Some(until)) => {
                tracing::warn!(%until, "paused: nothing is denied, and what would be is recorded")
            }
            (Some(_), None) => tracing::info!("the pause has ended"),
            (None, None) => return,
        }
        _ = self.scanner.send(Message::Paused(until.is_some()));
    }
}

impl Dataplane for Linux {
    fn apply(&mut self, table: TableId, desired: Option<&mut DesiredTable>) -> Result<bool, Error> {
        if desired.is_none() && self.reconcilers[&table].is_in_sync() {
            self.save_counters();
        }
        let (reconciler, nftables) = self.reconciler(table);
        reconciler.apply(nftables, desired)
    }

    fn resync(&mut self, edit: Option<Edit>) {
        if edit.is_some() {
            self.save_counters();
            // A read-back does not show whether the default deny's time was cut.
            self.next_renewal = self.next_renewal.and(Some(Instant::now()));
        }
        if let Some(Edit::By { program, process, tables }) = edit {
            tracing::warn!(program, process, "another program has changed the table");
            tables
                .into_iter()
                .for_each(|(table, parts)| self.reconciler(table).0.resync(Resync::Edited, parts));
        } else {
            self.reconcilers.values_mut().for_each(|reconciler| reconciler.resync(Resync::Routine, None));
        }
    }

    fn needs_resync(&self) -> bool {
        self.reconcilers[&TABLE].needs_resync()
    }

    fn has_complete_table(&mut self) -> Result<bool, Error> {
        let found = self.nftables.read(TABLE)?;
        Ok(found
            .is_some_and(|found| !inspect::is_partial(&found.table) && !inspect::is_auditing(&found.table)))
    }

    fn maintain(&mut self) {
        if mem::take(&mut self.counters_changing) {
            self.metrics.counters.lock().collect();
        }
        if self.reconcilers[&TABLE].has_expired(PAUSED) {
            // The kernel ends it on time whether or not this succeeds.
            _ = self.pause(None);
        }
        if self.next_renewal.is_some_and(|time| time <= Instant::now()) {
            self.next_renewal = Some(Instant::now() + RENEWAL);
            let (enforced, nftables) = self.reconciler(TABLE);
            if let Err(error) = enforced.renew(nftables, DEFAULT_DENY) {
                self.metrics.commit_failures.inc();
                tracing::error!("the default deny for new pods may lapse: {error}");
            }
        }
    }

    fn set_interfaces(&mut self, interfaces: &PodInterfaces) -> Result<(), Error> {
        _ = self.scanner.send(Message::Routes(interfaces.routes.clone()));
        let (bridges, runtime) = &mut self.bridges;
        for bridge in runtime.block_on(bridges.filter(&interfaces.found))? {
            tracing::info!(bridge, "turned netfilter on for the pod bridge");
        }
        Ok(())
    }

    fn check_ipvs(&mut self) -> Result<(), Error> {
        netlink::check_ipvs()
    }

    fn set_sandboxes(&mut self, held: Vec<IpAddr>, released: Vec<IpAddr>) {
        _ = self.scanner.send(Message::Sandboxes { held, released });
    }

    fn label_counters(&mut self, engine: &Engine, compiler: &Compiler) {
        self.counters_changing |= self.metrics.counters.lock().label(engine, compiler);
    }

    fn notify_when_scanned(&mut self, time: Instant) {
        _ = self.scanner.send(Message::NotifyWhenScanned(time));
    }

    /// The pause is an element with a timeout in the table. So it outlasts a restart, needs no model, and
    /// ends on time even if no agent runs.
    fn pause(&mut self, time: Option<Duration>) -> Result<(), Error> {
        let (enforced, nftables) = self.reconciler(TABLE);
        let expired = enforced.has_expired(PAUSED);
        let outcome = enforced.set_switch(nftables, PAUSED, time);
        if outcome.is_ok() || expired {
            self.note_pause(time.filter(|_| outcome.is_ok()));
        }
        outcome
    }

    fn paused_until(&self) -> Option<Timestamp> {
        self.paused_until
    }
}
