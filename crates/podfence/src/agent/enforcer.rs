//! The agent's loop: drain what is waiting, then commit. It alone owns the engine.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use cluster::Update;
use compiler::{Compiler, DenyAction, Settings};
use engine::Engine;
use kernel::Routes;
use policy::{Id, Kind, Name};
use tokio::sync::{oneshot, watch};

use super::{Interfaces, Metrics, Readiness, readiness::Condition, writer::Writer};
use crate::status::Status;

/// So that a flood of events cannot put a commit off for ever.
const MOST_DRAINED: usize = 10_000;
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_millis(500);

pub enum Input {
    Cluster(Update),
    Routes(Routes),
    Status(oneshot::Sender<Status>),
    Stop,
}

pub struct Enforcer {
    node: Name,
    from_api: bool,
    rejects: bool,
    engine: Engine,
    compiler: Compiler,
    interfaces: Interfaces,
    writer: Option<Writer>,
    readiness: Arc<Readiness>,
    metrics: Arc<Metrics>,
    /// Nothing is written before every list and the routes are in.
    unlisted: BTreeSet<Kind>,
    has_routes: bool,
    has_written: bool,
    /// When each update arrived that is still to be committed.
    arrivals: Vec<Instant>,
    conflicts: BTreeMap<IpAddr, Vec<Id>>,
    node_fault: Option<String>,
    node_uid: watch::Sender<Option<Name>>,
    /// Whether IPVS was fine at the last change of links.
    ipvs_checked: bool,
}

impl Enforcer {
    pub fn new(
        node: Name,
        from_api: bool,
        settings: Settings,
        interfaces: Interfaces,
        readiness: Arc<Readiness>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            engine: Engine::new(node.clone()),
            node,
            from_api,
            rejects: settings.deny_action == DenyAction::Reject,
            compiler: Compiler::new(settings),
            interfaces,
            writer: None,
            readiness,
            metrics,
            unlisted: Kind::ALL.into(),
            has_routes: false,
            has_written: false,
            arrivals: Vec::new(),
            conflicts: BTreeMap::new(),
            node_fault: None,
            node_uid: watch::Sender::new(None),
            ipvs_checked: false,
        }
    }

    pub fn node_uid(&self) -> watch::Receiver<Option<Name>> {
        self.node_uid.subscribe()
    }

    pub fn run(mut self, queue: &Receiver<Input>) {
        let mut retry = FIRST_RETRY;
        let mut askers: Vec<oneshot::Sender<Status>> = Vec::new();
        loop {
            let settled = self.enforce();
            self.report();
            for asker in askers.drain(..) {
                let addresses = self.compiler.node_addresses().into();
                _ = asker.send(Status::new(&self.node, &self.engine, addresses, &self.readiness.awaited()));
            }
            let wait = if settled { Duration::MAX } else { retry };
            retry = if settled { FIRST_RETRY } else { LONGEST_RETRY.min(retry * 2) };
            let first = match queue.recv_timeout(wait) {
                Ok(input) => input,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            for input in [first].into_iter().chain(queue.try_iter().take(MOST_DRAINED)) {
                match input {
                    Input::Cluster(update) => self.apply(update),
                    Input::Routes(routes) => {
                        self.interfaces.set_routes(routes);
                        self.has_routes = true;
                        self.ipvs_checked = false;
                    }
                    Input::Status(asker) => askers.push(asker),
                    Input::Stop => return,
                }
            }
        }
    }

    fn apply(&mut self, update: Update) {
        if self.has_written && self.arrivals.len() < MOST_DRAINED {
            self.arrivals.push(update.received);
        }
        update.events.into_iter().for_each(|event| self.engine.apply(event));
        for kind in update.completes {
            self.unlisted.remove(&kind);
            self.readiness.met(if self.from_api { Condition::List(kind) } else { Condition::Files });
        }
    }

    /// Returns whether all is done that can be done without new input.
    fn enforce(&mut self) -> bool {
        if self.writer.is_none() {
            let opened =
                Writer::open(self.rejects, self.metrics.clone()).map(|writer| self.writer = Some(writer));
            self.readiness.report(Condition::Kernel, opened);
        }
        if !self.unlisted.is_empty() || !self.has_routes {
            return self.writer.is_some();
        }
        self.compiler.apply(self.engine.changes());
        if let Some(interfaces) = self.interfaces.refresh(&self.engine) {
            self.compiler.set_pod_interfaces(interfaces);
        }
        self.readiness.report(Condition::Namespace, self.interfaces.check_namespace(&self.engine));
        // Under a wrong name the agent would empty the table that the right one left.
        if !self.node_is_known() && !self.has_written {
            return self.writer.is_some();
        }
        let Some(writer) = &mut self.writer else { return false };
        let filtered = self.readiness.report(Condition::Bridge, self.interfaces.filter_bridges());
        self.ipvs_checked = self.ipvs_checked || self.readiness.report(Condition::Ipvs, kernel::check_ipvs());
        let started = Instant::now();
        let outcome = writer.write(&mut self.compiler).map(|committed| {
            for arrival in self.arrivals.drain(..).filter(|_| committed) {
                self.metrics.event_to_commit.observe(arrival.elapsed().as_secs_f64());
            }
            if let Some(metrics) =
                self.metrics.kube_router.as_ref().filter(|_| committed || !self.has_written)
            {
                metrics.synced(started.elapsed(), self.compiler.table());
            }
            self.metrics.describe_table(self.compiler.table());
            self.metrics.describe_model(self.engine.stats());
            self.has_written = true;
        });
        self.readiness.report(Condition::Table, outcome) && filtered && self.ipvs_checked
    }

    fn node_is_known(&self) -> bool {
        let seen = self.engine.node().is_some() || self.engine.local_addresses().next().is_some();
        if !self.from_api {
            if !seen && !self.has_written && self.writer.is_some() {
                tracing::warn!(node = %self.node, "the files have no Node of this name, and no Pod on it with an address");
            }
            return true;
        }
        let missing =
            || format!("the cluster has no Node {:?} and no pod on one (check --node-name)", self.node);
        self.readiness.report(Condition::Node, seen.then_some(()).ok_or_else(missing))
    }

    fn report(&mut self) {
        self.metrics.describe_model(self.engine.stats());
        let node = self.engine.node();
        let uid = node.map(|node| node.uid.clone());
        self.node_uid.send_if_modified(|known| std::mem::replace(known, uid.clone()) != uid);
        let fault = node.and_then(|node| node.fault.clone());
        if let Some(fault) = fault.as_ref().filter(|_| fault != self.node_fault) {
            tracing::warn!(node = %self.node, "{fault}");
        }
        self.node_fault = fault;
        let conflicts = self.engine.conflicts();
        for (address, pods) in
            conflicts.iter().filter(|(address, pods)| self.conflicts.get(address) != Some(pods))
        {
            let pods = pods.iter().map(Id::to_string).collect::<Vec<_>>().join(", ");
            tracing::warn!(%address, pods, "several pods show one address, and the first holds it");
        }
        self.conflicts = conflicts;
    }
}
