//! The main loop: it takes the inputs that are waiting, applies the tables, and publishes a snapshot.
//!
//! It does no I/O of its own. All that comes through its inputs and its [`Dataplane`].

mod initial_sync;
mod remote_pods;
mod tables;
mod timers;
mod warnings;

use std::{
    mem,
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use compiler::{LEASE_TIME, Mode, Settings, TABLE};
use dataplane::{Dataplane, Event, PodInterfaces, metrics::Heartbeat};
use itertools::chain;
use netlink::Error;
use policy::Name;
use tokio::sync::watch;

pub use self::remote_pods::RemotePods;
use self::{initial_sync::InitialSync, tables::Tables, timers::Timers, warnings::Warnings};
pub use crate::metrics::Latency;
use crate::{
    health::{Condition, Readiness},
    heap,
    queue::{Batch, Input, Queue},
    snapshot::{Snapshot, Snapshots},
};

pub struct Options {
    pub node: Name,
    pub settings: Settings,
    pub from_api: bool,
    pub reads_cni_results: bool,
    pub read_back_period: Duration,
    /// Without it the source always has every pod.
    pub remote_pods: Option<RemotePods>,
}

pub struct MainLoop<D> {
    /// Tried at each turn until it succeeds, since another agent may still hold the lock.
    connect: Box<dyn FnMut() -> Result<D, Error> + Send>,
    dataplane: Option<D>,
    sync: InitialSync,
    tables: Tables,
    remote_pods: Option<RemotePods>,
    interfaces: PodInterfaces,
    readiness: Readiness,
    warnings: Warnings,
    timers: Timers,
    latency: Latency,
    /// `/healthz` fails without it, so work that can take long beats as it goes.
    heartbeat: Heartbeat,
    published: watch::Sender<Arc<Snapshot>>,
}

impl<D: Dataplane> MainLoop<D> {
    pub fn new(
        options: Options,
        connect: impl FnMut() -> Result<D, Error> + Send + 'static,
        latency: Latency,
    ) -> Self {
        let Options { node, settings, from_api, reads_cni_results, read_back_period, remote_pods } = options;
        let (audit_mode, readiness) = (settings.mode == Mode::Audit, Readiness::new(from_api));
        if audit_mode {
            tracing::warn!("in audit mode: nothing is denied, and what would be is recorded");
        }
        let first = Snapshot {
            node: node.clone(),
            audit_mode,
            awaiting: readiness.awaiting(),
            ..Snapshot::default()
        };
        Self {
            connect: Box::new(connect),
            dataplane: None,
            sync: InitialSync::new(node.clone(), from_api, reads_cni_results),
            tables: Tables::new(node, settings),
            remote_pods,
            interfaces: PodInterfaces::default(),
            readiness,
            warnings: Warnings::new(reads_cni_results),
            timers: Timers::new(read_back_period),
            latency,
            heartbeat: Heartbeat::default(),
            published: watch::Sender::new(first.into()),
        }
    }

    pub fn snapshots(&self) -> Snapshots {
        self.published.subscribe()
    }

    /// It never sleeps to collect more inputs.
    pub fn run(mut self, queue: &Queue, heartbeat: Heartbeat) {
        self.heartbeat = heartbeat;
        loop {
            let wait = self.turn(Instant::now());
            self.heartbeat.beat();
            if self.take_batch(queue.take(wait)).is_break() {
                return;
            }
        }
    }

    pub fn take_batch(&mut self, Batch { inputs, is_behind }: Batch) -> ControlFlow<()> {
        self.sync.is_behind = is_behind;
        for input in inputs {
            let is_last = matches!(input, Input::Stop | Input::Uninstalled);
            self.take(input);
            if is_last {
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }

    /// Hands an input to the parts that want it.
    pub fn take(&mut self, input: Input) {
        match input {
            Input::Objects(update) => {
                self.sync.objects(&update, &mut self.readiness);
                self.remote_pods.iter_mut().for_each(|remote| remote.objects(&update));
                self.timers.heap_is_fragmented |= !update.synced.is_empty();
                if self.sync.has_written {
                    self.latency.received(update.received);
                }
                for event in update.events {
                    self.tables.apply(event);
                    self.heartbeat.beat();
                }
            }
            Input::SourceError(source, cause) => {
                self.remote_pods
                    .iter_mut()
                    .filter(|_| cause.is_some())
                    .for_each(|remote| remote.source_failed(source));
                self.sync.source_error(source, cause, &mut self.readiness);
            }
            Input::Sandboxes(live, released) => {
                let held = live.iter().flat_map(|sandbox| sandbox.addresses.clone()).collect();
                if let Some(dataplane) = &mut self.dataplane {
                    dataplane.set_sandboxes(held, released);
                }
                self.interfaces.set_sandboxes(live.clone());
                self.tables.set_sandboxes(live);
                self.sync.has_sandboxes = true;
            }
            Input::Routes(routes) => {
                self.interfaces.set_routes(routes.into());
                self.sync.has_routes = true;
            }
            Input::Dataplane(Event::Edited(edit)) => {
                self.sync.table_edited();
                if let Some(dataplane) = &mut self.dataplane {
                    dataplane.resync(Some(edit));
                }
            }
            Input::Dataplane(Event::Scanned(outcome)) => {
                _ = self.readiness.report(Condition::Conntrack, outcome)
            }
            Input::Dataplane(Event::ScannedAsOf(time)) => self.sync.current_as_of = Some(time),
            Input::Pause(time, reply) => {
                let outcome = match &mut self.dataplane {
                    Some(dataplane) => dataplane.pause(time).map_err(|error| error.to_string()),
                    None => Err(self.readiness.awaiting().join("; ")),
                };
                let until = self.dataplane.as_ref().and_then(D::paused_until);
                self.published.send_modify(|snapshot| Arc::make_mut(snapshot).paused_until = until);
                _ = reply.send(outcome);
            }
            Input::Uninstalled => match self.dataplane.as_mut().map(D::lapse) {
                Some(Ok(())) => tracing::warn!("the default deny lapses in {} s", LEASE_TIME.as_secs()),
                Some(Err(error)) => tracing::error!("new pods stay closed until `podfence cleanup`: {error}"),
                None => {}
            },
            Input::FlowLogged => {
                self.remote_pods.iter_mut().for_each(|remote| remote.flow_logged(Instant::now()))
            }
            Input::Stop => {}
        }
    }

    /// Does all that can be done without new input. Returns how long the next turn can wait for some.
    pub fn turn(&mut self, now: Instant) -> Duration {
        if self.dataplane.is_none() {
            let connected = (self.connect)().map(|dataplane| self.dataplane = Some(dataplane));
            self.readiness.report(Condition::Kernel, connected.map_err(Error::with_remedy));
        }
        let ticks = self.timers.tick.is_due(now);
        if let Some(dataplane) = &mut self.dataplane {
            self.timers.search_is_due |= ticks && dataplane.lacks_links();
            // No event tells that br_netfilter has been unloaded.
            if ticks && self.sync.has_written {
                self.readiness.report(
                    Condition::Bridge,
                    dataplane.set_interfaces(&self.interfaces).map_err(Error::with_remedy),
                );
            }
            if self.timers.read_back.is_due(now) {
                dataplane.resync(None);
                self.tables.recheck_limits();
                (self.timers.heap_is_fragmented, self.timers.node_check_is_due) = (true, true);
            }
        }
        self.follow_remote_pods(ticks, now);
        let mut done = !self.sync.is_complete(self.dataplane.as_mut())
            || if self.tables.enforced.is_held { self.repair() } else { self.apply(now) };
        if let Some(dataplane) = &mut self.dataplane {
            if self.sync.has_routes
                && let Err(error) = dataplane.keep_adopted(&self.interfaces.routes)
            {
                done = self.readiness.report(Condition::Table, Err(error));
            }
            dataplane.maintain();
        }

        self.warnings.update(&self.tables, ticks);
        self.publish();
        if ticks && self.sync.has_written && mem::take(&mut self.timers.heap_is_fragmented) {
            heap::trim();
        }
        let wait = self.timers.next_turn(now, done && self.dataplane.is_some());
        if done && self.sync.has_written && self.tables.is_busy() { Duration::ZERO } else { wait }
    }

    fn follow_remote_pods(&mut self, ticks: bool, now: Instant) {
        let Some(remote) = &mut self.remote_pods else { return };
        if ticks || !remote.are_known() {
            let is_paused = self.dataplane.as_ref().and_then(D::paused_until).is_some();
            match self.tables.need_of_remote_pods(is_paused) {
                Some(cause) => remote.need(cause, now),
                None if self.sync.has_written && !self.tables.is_busy() => remote.idle(now),
                None => {}
            }
        }
        self.tables.hold_for_remote_pods(remote.are_known());
        let is_overdue = self.tables.enforced.is_held && remote.are_overdue(now);
        let outcome =
            if is_overdue { Err("the table takes no change until they are listed") } else { Ok(()) };
        self.readiness.report(Condition::RemotePods, outcome);
    }

    /// Keeps the enforced table as it was last compiled.
    fn repair(&mut self) -> bool {
        let Some(dataplane) = self.dataplane.as_mut() else { return true };
        let outcome = dataplane.apply(TABLE, Some(&mut self.tables.enforced.compiler));
        self.readiness.report(Condition::Table, outcome.map(drop)) && !dataplane.needs_resync()
    }

    /// Returns false if it is to be tried again soon.
    fn apply(&mut self, now: Instant) -> bool {
        self.sync
            .known_until(SystemTime::now())
            .into_iter()
            .for_each(|time| self.tables.set_known_until(time));
        self.tables.compile(self.sync.is_partial(), now);
        self.heartbeat.beat();
        let engine = &self.tables.enforced.engine;
        self.timers.node_check_is_due |= self.interfaces.refresh(engine);
        self.readiness.report(Condition::Namespace, self.interfaces.check_namespace(engine));
        // Under a wrong name the agent would empty the table that the right one left.
        let may_write = self.sync.knows_node(engine, &mut self.readiness);
        let Some(dataplane) = self.dataplane.as_mut().filter(|_| may_write) else { return true };

        let revision = Some(engine.local_revision());
        if self.timers.node_check_is_due
            || self.timers.search_is_due
            || self.timers.topology_read_at != revision
        {
            let topology =
                dataplane.topology(&self.interfaces, engine, mem::take(&mut self.timers.search_is_due));
            let is_read =
                self.readiness.report(Condition::Links, topology.map(|read| self.tables.set_topology(&read)));
            self.timers.topology_read_at = revision.filter(|_| is_read);
            // The table that was found has bindings, which this one would take away.
            if !is_read && !self.sync.has_written {
                return false;
            }
        }
        if self.timers.node_check_is_due {
            let bridges = self.readiness.report(
                Condition::Bridge,
                dataplane.set_interfaces(&self.interfaces).map_err(Error::with_remedy),
            );
            let ipvs = self.readiness.report(Condition::Ipvs, dataplane.check_ipvs());
            self.timers.node_check_is_due = !(bridges && ipvs);
        }
        // A commit can take long, and the table logs packets from its first batch on.
        let (names, awaiting) = (self.tables.flow_names(&self.interfaces.routes), self.readiness.awaiting());
        self.published.send_if_modified(|snapshot| {
            let snapshot = Arc::make_mut(snapshot);
            snapshot.flow_names = names;
            if !awaiting.is_empty() {
                snapshot.awaiting = awaiting;
            }
            false
        });

        let (started, is_first) = (Instant::now(), !self.sync.has_written);
        let outcome = self
            .tables
            .write(dataplane, is_first, now, |committed| self.latency.finished(committed, is_first, started));
        if outcome.is_ok() {
            self.tables
                .in_force_as_of(self.sync.written())
                .into_iter()
                .for_each(|time| dataplane.notify_when_scanned(time));
        }
        self.readiness.report(Condition::Table, outcome)
            && !self.timers.node_check_is_due
            && self.timers.topology_read_at.is_some()
            && !dataplane.needs_resync()
    }

    fn publish(&mut self) {
        let (tables, before) = (&self.tables, self.published.borrow().clone());
        let (engine, compiler) = (&tables.enforced.engine, &tables.enforced.compiler);
        let lookups = self.dataplane.as_ref().map(D::lookups).unwrap_or_default();
        let snapshot = Snapshot {
            published: Some(Instant::now()),
            node: before.node.clone(),
            node_uid: engine.node().map(|node| node.uid.clone()),
            node_addresses: compiler.node_addresses().into(),
            awaiting: self.readiness.awaiting(),
            warnings: chain![
                self.sync.warnings(),
                self.warnings.lines(),
                tables.audit_warning(),
                lookups.warnings()
            ]
            .collect(),
            audit_mode: before.audit_mode,
            paused_until: self.dataplane.as_ref().and_then(D::paused_until),
            current_as_of: self.sync.current_as_of,
            pods: if tables.enforced.is_held { before.pods.clone() } else { engine.view() },
            lacks_remote_pods: self.remote_pods.as_ref().is_some_and(|remote| !remote.are_known()),
            closed_ranges: compiler.closed_ranges().into(),
            shares_ranges: compiler.shares_ranges(),
            pod_bridges: compiler.topology().bridge_names.clone(),
            faults: tables.faults(),
            audited: if tables.enforced.is_held { &before.audited } else { &tables.audited }.clone(),
            stats: engine.stats(),
            table: tables.table_size,
            suspect_pods: self.warnings.suspect_pods(),
            flow_names: tables.flow_names(&self.interfaces.routes),
            lookups,
        };
        let became_ready = snapshot.is_ready() && !before.is_ready();
        self.published.send_replace(snapshot.into());
        if became_ready {
            tracing::info!("ready");
        }
    }
}
