//! The dataplane of a real node.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::IpAddr,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use compiler::{
    Compiler, DenyAction, DesiredTable, PAUSED, Settings, TABLE, TABLES, Topology,
    dns::{known_set, open_set},
    inspect,
};
use engine::Engine;
use jiff::Timestamp;
use netlink::{Bridges, Edit, Error, Lock, Nftables, PacketLog, Routes};
use nft::{Family, TableId};

use crate::{
    Dataplane, DnsLookups, Event, PodInterfaces, Reconciler, Resync, TopologyReader,
    conntrack::{pending::Message, queue, scanner::Scanner},
    dns::Learner,
    metrics::Metrics,
    reuse,
};

const _: () = assert!(Lock::NFLOG_GROUP == compiler::NFLOG_GROUP);
const ENFORCED: [TableId; 2] = [TABLE, TABLE.in_bridge()];

pub struct Linux {
    nftables: Nftables,
    _lock: Arc<Lock>,
    reconcilers: BTreeMap<TableId, Reconciler>,
    /// The enforced tables as they were found, until the first are compiled.
    adopted: BTreeMap<TableId, DesiredTable>,
    topology: TopologyReader,
    /// Whether the kernel has been seen to have the bridge family.
    has_bridge_family: bool,
    scanner: queue::Sender,
    learner: Learner,
    bridges: Bridges,
    /// The routes with which the bridges of the adopted table were last checked.
    adopted_routes: Option<Arc<Routes>>,
    metrics: Arc<Metrics>,
    /// Whether counters are about to go, or have gone, so that they are to be read again after the commits.
    counters_changing: bool,
    paused_until: Option<Timestamp>,
}

impl Linux {
    /// Takes the lock, and returns the packets that the tables log too. After an error nothing holds the lock,
    /// so no thread that is started here may have it.
    pub fn open(
        settings: &Settings,
        from_files: bool,
        metrics: Arc<Metrics>,
        report: impl Fn(Event) + Clone + Send + 'static,
    ) -> Result<(Self, PacketLog), Error> {
        netlink::check_kernel_version()?;
        let mut nftables = Nftables::open()?;
        let lock = Arc::new(Lock::try_acquire(&nftables)?.ok_or(Error::Locked(Lock::NFLOG_GROUP))?);
        nftables.check_modules(settings.deny_action == DenyAction::Reject, settings.flow_rate > 0)?;
        // Opened before the first read-back, it gets every edit which that could miss.
        let mut monitor = nftables.monitor(TABLES.map(|(table, _)| table).into())?;
        let (packets, (scanner, messages)) = (PacketLog::new(lock.clone())?, queue::channel());
        metrics.counters.open()?;
        let heartbeat = metrics.heartbeat.clone();
        nftables.on_batch(move || heartbeat.beat());
        let reconcilers = TABLES.map(|ids| (ids.0, Reconciler::new(ids, metrics.clone()))).into();
        let of_answers = scanner.clone();
        let learner = Learner::adopt(
            &mut nftables,
            Arc::new(move |addresses| of_answers.opened(addresses)),
            metrics.clone(),
        )?;
        scanner.send(Message::DnsLookups(learner.lookups.clone()));
        let mut linux = Self {
            learner,
            nftables,
            _lock: lock,
            reconcilers,
            adopted: BTreeMap::new(),
            topology: TopologyReader::open(from_files)?,
            has_bridge_family: false,
            scanner: scanner.clone(),
            bridges: Bridges::open()?,
            adopted_routes: None,
            metrics: metrics.clone(),
            counters_changing: false,
            paused_until: None,
        };
        let (enforced, nftables) = linux.reconciler(TABLE);
        enforced.observe(move |progress| scanner.send(Message::Table(progress)));
        let pause = enforced.adopt_switch(nftables, PAUSED)?;
        linux.note_pause(pause);
        for table in [TABLE, compiler::AUDIT_TABLE] {
            let [inet, bridge] = pair(&mut linux.reconcilers, table);
            bridge.join(inet);
        }
        linux.adopt()?;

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

    fn adopt(&mut self) -> Result<(), Error> {
        for table in ENFORCED {
            let Some(found) = self.nftables.read(table)? else { continue };
            if table == TABLE {
                self.topology.adopt(&found.table);
                self.learner.found_patterns = inspect::domain_patterns(&found.table);
            }
            let Some(desired) = compiler::adopt(table.family, found.table.clone()) else {
                tracing::warn!(%table, "the table has parts that are not understood, so it is not repaired for now");
                continue;
            };
            if found.dormant || *desired.table() != found.table {
                self.reconciler(table).0.resync(Resync::Routine, None);
            }
            self.adopted.insert(table, desired);
        }
        Ok(())
    }

    fn filter_bridges(&mut self, interfaces: &BTreeSet<u32>) -> Result<(), Error> {
        for bridge in self.bridges.filter(interfaces)? {
            tracing::info!(bridge, "turned netfilter on for the pod bridge");
        }
        Ok(())
    }

    fn follow_unheard_commits(&mut self) {
        if self.nftables.take_unheard_commits() {
            self.resync(Some(Edit::Overflow));
        }
    }

    /// Reads the counters before a commit or a repair makes them anew.
    fn save_counters(&mut self) {
        if !mem::replace(&mut self.counters_changing, true) {
            self.metrics.counters.collect();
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
        self.scanner.send(Message::Paused(until.is_some()));
    }
}

impl Linux {
    /// The bridge table narrows first and widens last, so a port gets an address only with its pod's rules.
    fn apply_pair(&mut self, table: TableId, compiler: Option<&mut Compiler>) -> Result<bool, Error> {
        let bridges = compiler.as_ref().and_then(|each| each.topology().bridges.as_ref());
        let bridges = bridges.filter(|_| table == TABLE).map(|each| each.indexes.clone()).unwrap_or_default();
        let (inet, bridge) = compiler.map(|each| (&mut each.desired, each.bridge.as_mut())).unzip();
        let bridge = bridge.flatten();
        let goes = |table, is_wanted: bool| !is_wanted && self.reconcilers[&table].is_in_sync();
        if goes(table, inet.is_some()) || goes(table.in_bridge(), bridge.is_some()) {
            self.save_counters();
        }
        // Unless it has been closed, the next owner of an address may have connections already.
        let closes = |table| inspect::has_policy(table) && !inspect::is_auditing(table);
        let forgets = self.paused_until.is_none() && inet.as_ref().is_some_and(|inet| closes(inet.table()));
        let (Self { reconcilers, nftables, metrics, learner, .. }, mut of_inet, mut of_lookups) =
            (self, Ok(false), Ok(()));
        let [inet_table, bridge_table] = pair(reconcilers, table);
        let of_bridge = bridge_table.apply_around(nftables, bridge, |nftables, later| {
            of_inet = inet_table.apply_around(nftables, inet, |nftables, own| {
                if forgets {
                    reuse::forget_connections(own.iter().chain(later), metrics);
                }
                let ops = own.iter().chain(later).flat_map(|commit| &commit.ops);
                if table == TABLE {
                    of_lookups = learner.forget(nftables, ops.flat_map(inspect::binds));
                }
                of_lookups.is_ok()
            });
            reuse::forget_neighbours(later, &bridges);
            of_inet.is_ok() && of_lookups.is_ok()
        });
        if inet_table.take_new_tagged_sets() {
            learner.note_emptied(table);
        }
        of_lookups.and(Ok(of_inet? | of_bridge?))
    }
}

/// The reconcilers of an inet table and of the bridge table beside it.
fn pair(reconcilers: &mut BTreeMap<TableId, Reconciler>, table: TableId) -> [&mut Reconciler; 2] {
    let named = reconcilers.iter_mut().filter(|(id, _)| id.name == table.name).map(|(_, each)| each);
    Vec::from_iter(named).try_into().ok().expect("TABLES has each name in both families")
}

impl Dataplane for Linux {
    fn apply(&mut self, table: TableId, compiler: Option<&mut Compiler>) -> Result<bool, Error> {
        let committed = match compiler {
            Some(compiler) if table == TABLE => {
                (self.adopted, self.adopted_routes) = Default::default();
                self.learner.prepare(&mut self.nftables, compiler)?;
                let committed = self.apply_pair(table, Some(compiler))?;
                self.learner.finish(&mut self.nftables, compiler.settings().hold_dns_answers)?;
                committed
            }
            compiler => self.apply_pair(table, compiler)?,
        };
        self.learner.refill(table);
        self.follow_unheard_commits();
        Ok(committed)
    }

    fn lookups(&self) -> DnsLookups {
        self.learner.lookups.clone()
    }

    fn keep_adopted(&mut self, routes: &Arc<Routes>) -> Result<(), Error> {
        for (table, desired) in &mut self.adopted {
            if let Some(reconciler) =
                self.reconcilers.get_mut(table).filter(|each| each.needs_resync() || each.is_checking())
            {
                self.scanner.send(Message::Routes(routes.clone()));
                let outcome = reconciler.apply(&mut self.nftables, Some(desired));
                outcome.inspect_err(|_| reconciler.resync(Resync::Routine, None))?;
            }
        }
        self.follow_unheard_commits();
        // Any change to a link brings new routes.
        let is_checked = self.adopted_routes.as_ref().is_some_and(|known| Arc::ptr_eq(known, routes));
        if let Some(desired) = self.adopted.get(&TABLE).filter(|_| !is_checked) {
            let bridges = self.bridges.named(&inspect::known_links(desired.table()).0)?;
            self.filter_bridges(&bridges)?;
            self.adopted_routes = Some(routes.clone());
        }
        Ok(())
    }

    fn lapse(&mut self) -> Result<(), Error> {
        ENFORCED.into_iter().try_for_each(|table| {
            let (reconciler, nftables) = self.reconciler(table);
            reconciler.amend(nftables, |found| compiler::lapse(table.family, found).into())
        })
    }

    fn resync(&mut self, edit: Option<Edit>) {
        if edit.is_some() {
            self.save_counters();
        }
        if let Some(Edit::By { program, process, tables }) = edit {
            tracing::warn!(program, process, "another program has changed the table");
            for (table, parts) in tables {
                let is_learned = |part: &nft::Name| {
                    Family::ALL.iter().any(|&family| [open_set(family), known_set(family)].contains(part))
                };
                if parts.as_ref().is_none_or(|parts| parts.iter().any(is_learned)) {
                    self.learner.note_emptied(table);
                }
                self.reconciler(table).0.resync(Resync::Edited, parts);
            }
        } else {
            if edit.is_some() {
                self.learner.note_emptied(TABLE);
            }
            let reason = if edit.is_some() { Resync::Routine } else { Resync::Periodic };
            self.reconcilers.values_mut().for_each(|reconciler| reconciler.resync(reason, None));
        }
    }

    fn needs_resync(&self) -> bool {
        ENFORCED.iter().any(|table| self.reconcilers[table].needs_resync())
    }

    fn has_complete_table(&mut self) -> Result<bool, Error> {
        let found = self.nftables.read(TABLE)?;
        Ok(found
            .is_some_and(|found| !inspect::is_partial(&found.table) && !inspect::is_auditing(&found.table)))
    }

    fn maintain(&mut self) {
        if mem::take(&mut self.counters_changing) {
            self.metrics.counters.collect();
        }
        if self.reconcilers[&TABLE].has_expired(PAUSED) {
            // The kernel ends it on time whether or not this succeeds.
            _ = self.pause(None);
        }
    }

    fn set_interfaces(&mut self, interfaces: &PodInterfaces) -> Result<(), Error> {
        self.scanner.send(Message::Routes(interfaces.routes.clone()));
        self.filter_bridges(&interfaces.found)?;
        if !self.has_bridge_family && self.bridges.any_among(&interfaces.found) {
            self.nftables.check_bridge_modules()?;
        }
        Ok(())
    }

    fn topology(
        &mut self,
        interfaces: &PodInterfaces,
        engine: &Engine,
        retry: bool,
    ) -> Result<Topology, Error> {
        let mut topology = self.topology.read(interfaces, engine, retry)?;
        if topology.bridges.is_some() && !self.has_bridge_family {
            self.has_bridge_family = self.nftables.check_bridge_modules().is_ok();
            // The inet table then stops multicast for the whole bridge.
            topology.bridges.take_if(|_| !self.has_bridge_family);
        }
        Ok(topology)
    }

    fn lacks_links(&self) -> bool {
        self.topology.is_incomplete()
    }

    fn check_ipvs(&mut self) -> Result<(), Error> {
        netlink::check_ipvs()
    }

    fn set_sandboxes(&mut self, held: Vec<IpAddr>, released: Vec<IpAddr>) {
        self.scanner.send(Message::Sandboxes { held, released });
    }

    fn label_counters(&mut self, engine: &Engine, compiler: &Compiler) {
        self.counters_changing |= self.metrics.counters.label(engine, compiler);
    }

    fn notify_when_scanned(&mut self, time: Instant) {
        self.scanner.send(Message::NotifyWhenScanned(time));
    }

    /// The pause is an element with a timeout in the table. So it outlasts a restart, needs no model, and
    /// ends on time even if no agent runs.
    fn pause(&mut self, time: Option<Duration>) -> Result<(), Error> {
        let ([inet, bridge], nftables) = (pair(&mut self.reconcilers, TABLE), &mut self.nftables);
        let expired = inet.has_expired(PAUSED);
        let outcome =
            bridge.set_switch(nftables, PAUSED, time).and_then(|()| inet.set_switch(nftables, PAUSED, time));
        // After a failure the next read-back sets the bridge table's switch as the other is.
        if outcome.is_err() {
            bridge.join(inet);
            bridge.resync(Resync::Routine, None);
        }
        if outcome.is_ok() || expired {
            self.note_pause(time.filter(|_| outcome.is_ok()));
        }
        outcome
    }

    fn paused_until(&self) -> Option<Timestamp> {
        self.paused_until
    }
}
