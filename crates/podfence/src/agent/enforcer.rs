//! The agent's loop: drain what is waiting, then commit. It alone owns the engine.

mod observation;

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use compiler::{Compiler, Mode};
use engine::Engine;
use k8s::{Source, Update};
use kernel::{Edit, Routes};
use policy::{Name, Sandbox};
use tokio::sync::{oneshot, watch};

use self::observation::{Observation, Question};
use super::{
    Interfaces, Metrics, Readiness,
    anomalies::Anomalies,
    chores::{Every, Reprieve},
    complainer::Faults,
    exposure::Exposure,
    heap,
    inputs::Inputs,
    journal::Journal,
    listener::{self, Batch},
    readiness::Condition,
    sweeper::Note,
    trial::Trial,
    waiters::Waiters,
    writer::{Doubt, Writer},
};
use crate::{flags::AgentFlags, status::Status};

/// So that a flood of events cannot put a commit off for ever.
const MOST_DRAINED: usize = 10_000;
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_millis(500);
/// The loop wakes at least this often.
const LOOK: Duration = Duration::from_secs(1);
const RENEWAL: Duration = Duration::from_secs(10);

pub enum Input {
    Cluster(Update),
    /// The sources that cannot be read, each with the cause.
    Troubles(BTreeMap<Source, String>),
    /// Every live sandbox, and the addresses of those that have gone.
    Records(Vec<Sandbox>, Vec<IpAddr>),
    Routes(Routes),
    Edited(Edit),
    Status(oneshot::Sender<Status>),
    /// Logged packets that need names.
    Packets(Batch),
    /// Begins a pause, or ends it.
    Pause(Option<Duration>, oneshot::Sender<Result<(), String>>),
    /// To be answered once the kernel has the policies as they were at that time.
    CatchUp(Instant, oneshot::Sender<()>),
    Stop,
}

/// What the loop shares with the other threads.
pub struct Links {
    pub inputs: Sender<Input>,
    pub sweeper: Sender<Note>,
    pub readiness: Arc<Readiness>,
    pub metrics: Arc<Metrics>,
    pub journal: Arc<Journal>,
}

pub struct Enforcer {
    node: Name,
    from_api: bool,
    links: Links,
    engine: Engine,
    compiler: Compiler,
    interfaces: Interfaces,
    writer: Option<Writer>,
    inputs: Inputs,
    has_written: bool,
    /// When each update arrived that is still to be committed.
    arrivals: Vec<Instant>,
    node_uid: watch::Sender<Option<Name>>,
    /// Whether IPVS was fine at the last change of links or read-back.
    ipvs_checked: bool,
    /// Whether a list or the whole table has been handled since the heap was last trimmed.
    untidy: bool,
    anomalies: Anomalies,
    exposure: Exposure,
    look: Every,
    renewal: Every,
    read_back: Every,
    reprieve: Reprieve,
    trial: Trial,
    waiters: Waiters,
    observation: Observation,
}

impl Enforcer {
    pub fn new(node: Name, flags: &AgentFlags, links: Links) -> Result<Self, kernel::Error> {
        let (settings, reads_records) = (flags.enforcement.settings(), flags.cni_results_dir().is_some());
        if settings.mode == Mode::Audit {
            links.metrics.audit_mode.set(1);
            tracing::warn!("in audit mode: nothing is denied, and what would be is recorded");
        }
        Ok(Self {
            engine: Engine::new(node.clone(), settings.pod_ranges.clone()),
            node,
            from_api: flags.filename.is_empty(),
            links,
            compiler: Compiler::new(settings),
            interfaces: Interfaces::new()?,
            writer: None,
            inputs: Inputs::new(reads_records),
            has_written: false,
            arrivals: Vec::new(),
            node_uid: watch::Sender::new(None),
            ipvs_checked: false,
            untidy: false,
            anomalies: Anomalies::default(),
            exposure: Exposure::new(reads_records),
            look: Every::new(LOOK),
            renewal: Every::new(RENEWAL),
            read_back: Every::new(flags.read_back_period),
            reprieve: Reprieve::default(),
            trial: Trial::default(),
            waiters: Waiters::default(),
            observation: Observation::default(),
        })
    }

    pub fn node_uid(&self) -> watch::Receiver<Option<Name>> {
        self.node_uid.subscribe()
    }

    pub fn run(mut self, queue: &Receiver<Input>) {
        let mut retry = FIRST_RETRY;
        let (mut questions, mut next) = (Vec::new(), Instant::now());
        loop {
            // Questions alone must not hurry a retry.
            if Instant::now() >= next {
                let settled = self.enforce();
                self.report();
                next = Instant::now() + if settled { self.look.remaining() } else { retry };
                retry = if settled { FIRST_RETRY } else { LONGEST_RETRY.min(retry * 2) };
            }
            questions.drain(..).for_each(|question| self.answer(question));
            let first = match queue.recv_timeout(next.saturating_duration_since(Instant::now())) {
                Ok(input) => input,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let woken = Instant::now();
            for input in [first].into_iter().chain(queue.try_iter().take(MOST_DRAINED)) {
                if !matches!(input, Input::Status(_) | Input::Packets(_)) {
                    next = woken;
                }
                match input {
                    Input::Cluster(update) => self.apply(update),
                    Input::Troubles(troubles) => self.inputs.troubles = troubles,
                    Input::Records(sandboxes, released) => self.set_records(sandboxes, released),
                    Input::Routes(routes) => self.set_routes(routes.into()),
                    Input::Edited(edit) => self.note_edit(edit),
                    Input::Status(asker) => questions.push(Question::Status(asker)),
                    Input::Packets(batch) => questions.push(Question::Names(batch)),
                    Input::Pause(time, reply) => _ = reply.send(self.pause(time)),
                    Input::CatchUp(since, waiter) => self.waiters.add(since, waiter),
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
        if self.has_written && self.inputs.is_partial() && !update.completes.is_empty() {
            self.links.readiness.expect(Condition::Table);
        }
        self.waiters.advance(update.current);
        self.untidy |= !update.completes.is_empty();
        for kind in update.completes {
            self.inputs.unlisted.remove(&kind);
            self.links.readiness.met(if self.from_api { Condition::List(kind) } else { Condition::Files });
        }
    }

    fn set_records(&mut self, sandboxes: Vec<Sandbox>, released: Vec<IpAddr>) {
        let held = sandboxes.iter().flat_map(|sandbox| sandbox.addresses.clone()).collect();
        _ = self.links.sweeper.send(Note::Recorded { held, released });
        self.engine.set_sandboxes(sandboxes);
        self.inputs.has_records = true;
    }

    fn set_routes(&mut self, routes: Arc<Routes>) {
        _ = self.links.sweeper.send(Note::Routes(routes.clone()));
        self.interfaces.set_routes(routes);
        self.inputs.has_routes = true;
        self.ipvs_checked = false;
    }

    fn pause(&mut self, time: Option<Duration>) -> Result<(), String> {
        let writer = self.writer.as_mut().ok_or_else(|| self.links.readiness.awaited())?;
        writer.pause(time).map_err(|error| match error.is_missing_object() {
            true => {
                "the table is an earlier version's, which cannot pause, and the agent has not replaced it yet"
                    .into()
            }
            false => error.to_string(),
        })
    }

    fn note_edit(&mut self, edit: Edit) {
        self.trial.doubt();
        // Before a repair makes the counters anew.
        self.observation.uncollected = true;
        self.inputs.table_edited();
        let Some(writer) = &mut self.writer else { return };
        if let Edit::By { program, process, parts } = edit {
            tracing::warn!(program, process, "another program has changed the table");
            writer.doubt(Doubt::Edited, parts);
        } else {
            tracing::debug!(
                "reading the table back, because more changed in the ruleset than could be heard"
            );
            writer.doubt(Doubt::Routine, None);
        }
        // A read-back does not show whether the closure's time was cut.
        self.renewal.hasten();
    }

    /// Returns whether all is done that can be done without new input.
    fn enforce(&mut self) -> bool {
        if self.writer.is_none() {
            let opened = self.open_writer();
            self.links.readiness.report(Condition::Kernel, opened);
        }
        let settled = !self.inputs.suffice(self.writer.as_mut()) || self.bring_into_step();
        let Some(writer) = &mut self.writer else { return false };
        writer.review_pause();
        if self.compiler.settings().close_unclaimed && self.renewal.is_due() {
            writer.renew();
        }
        settled
    }

    fn open_writer(&mut self) -> anyhow::Result<()> {
        let Links { inputs, sweeper, metrics, journal, .. } = &self.links;
        let (writer, mut monitor) = Writer::open(self.compiler.settings(), metrics.clone(), sweeper.clone())?;
        metrics.tallies().open()?;
        listener::start(writer.lock.clone(), inputs.clone(), journal.clone(), metrics.clone())?;
        let inputs = inputs.clone();
        thread::Builder::new()
            .name("monitor".into())
            .spawn(move || while inputs.send(Input::Edited(monitor.wait())).is_ok() {})?;
        self.writer = Some(writer);
        self.renewal.hasten();
        Ok(())
    }

    fn bring_into_step(&mut self) -> bool {
        if self.reprieve.is_due() {
            self.engine.retry_refused();
        }
        if let Some(writer) = self.writer.as_mut().filter(|_| self.read_back.is_due()) {
            writer.doubt(Doubt::Routine, None);
            self.engine.review_limits();
            self.trial.doubt();
            self.untidy = true;
            self.ipvs_checked = false;
        }
        self.compiler.set_partial(self.inputs.is_partial());
        self.compiler.apply(self.engine.changes());
        let begins_trial = self.trial.follow(&mut self.engine, self.compiler.settings());
        if let Some(interfaces) = self.interfaces.refresh(&self.engine) {
            self.trial.set_pod_interfaces(interfaces.clone());
            self.compiler.set_pod_interfaces(interfaces);
        }
        let readiness = self.links.readiness.clone();
        readiness.report(Condition::Namespace, self.interfaces.check_namespace(&self.engine));
        // Under a wrong name the agent would empty the table that the right one left.
        if !self.node_is_known() && !self.has_written || self.writer.is_none() {
            return true;
        }
        let filtered = readiness.report(Condition::Bridge, self.interfaces.filter_bridges());
        self.ipvs_checked = self.ipvs_checked || readiness.report(Condition::Ipvs, kernel::check_ipvs());
        // A policy that goes from enforced to audited is recorded before it stops denying.
        if begins_trial && self.has_written {
            self.write_trial();
        }
        self.count_before_commit();
        let started = Instant::now();
        let outcome = self.write().map(|committed| self.measure(committed, started));
        self.write_trial();
        self.count_after_commit();
        if outcome.is_ok() {
            self.waiters.served().for_each(|waiter| _ = self.links.sweeper.send(Note::Barrier(waiter)));
        }
        let certain = self.writer.as_ref().is_some_and(|writer| !writer.has_doubt());
        readiness.report(Condition::Table, outcome) && filtered && self.ipvs_checked && certain
    }

    /// What the kernel refuses twice is taken out of the table, with the policies that it serves.
    /// Each round suspends at least one more, so the rounds end.
    fn write(&mut self) -> Result<bool, kernel::Error> {
        let Some(writer) = &mut self.writer else { return Ok(false) };
        let mut tried = false;
        loop {
            let error = match writer.write(&mut self.compiler) {
                Ok(committed) => {
                    self.reprieve.relax();
                    return Ok(committed);
                }
                Err(error) => error,
            };
            // A conflict is someone else's edit, and no fault of a policy.
            let Some(object) = error.object().filter(|_| !error.is_conflict()) else { return Err(error) };
            if !std::mem::replace(&mut tried, true) {
                continue;
            }
            let blamed = self.compiler.blame(object, &self.engine);
            if blamed.iter().filter(|policy| self.engine.refuse(policy, error.to_string())).count() == 0 {
                return Err(error);
            }
            self.reprieve.schedule();
            self.compiler.apply(self.engine.changes());
        }
    }

    fn write_trial(&mut self) {
        if self.writer.as_mut().is_some_and(|writer| !self.trial.write(&mut writer.nftables)) {
            self.links.metrics.commit_failures.inc();
        }
    }

    fn measure(&mut self, committed: bool, started: Instant) {
        let metrics = &self.links.metrics;
        for arrival in self.arrivals.drain(..).filter(|_| committed) {
            metrics.event_to_commit.observe(arrival.elapsed().as_secs_f64());
        }
        if committed || !self.has_written {
            metrics.kube_router.iter().for_each(|each| each.synced(started.elapsed(), self.compiler.table()));
            metrics.describe_table(self.compiler.table());
        }
        metrics.describe_model(self.engine.stats());
        self.has_written = true;
    }

    fn node_is_known(&self) -> bool {
        let seen =
            self.engine.node().is_some() || self.engine.endpoints().any(|(_, pod, _)| !pod.is_orphan());
        if !self.from_api {
            if !seen && !self.has_written && self.writer.is_some() {
                tracing::warn!(node = %self.node, "the files have no Node of this name, and no Pod on it with an address");
            }
            return true;
        }
        let missing =
            || format!("the cluster has no Node {:?} and no pod on one (check --node-name)", self.node);
        self.links.readiness.report(Condition::Node, seen.then_some(()).ok_or_else(missing))
    }

    fn report(&mut self) {
        if !self.has_written {
            self.links.metrics.describe_model(self.engine.stats());
        }
        let uid = self.engine.node().map(|node| node.uid.clone());
        self.node_uid.send_if_modified(|known| std::mem::replace(known, uid.clone()) != uid);
        self.anomalies.log(&self.engine);
        self.publish_faults();
        if self.look.is_due() {
            self.exposure.look(&self.engine, &self.compiler, &self.links.metrics);
            if self.has_written && std::mem::take(&mut self.untidy) {
                heap::trim();
            }
        }
    }
}
