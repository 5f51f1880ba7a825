//! Drives the loop by hand, and keeps the tables that its commits add up to.

use std::{
    collections::BTreeMap,
    io,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use compiler::{Compiler, Settings, Topology};
use dataplane::{Dataplane, PodInterfaces};
use engine::Engine;
use fixtures::NODES;
use jiff::Timestamp;
use k8s::Update;
use netlink::{Edit, Error, Routes};
use nft::{Table, TableId};
use podfence_agent::{
    Snapshot,
    main_loop::{Latency, MainLoop, Options, RemotePods},
    queue::Input,
};
use policy::{Cluster, Kind};
use tokio::sync::watch;

#[derive(Default)]
pub struct Kernel {
    pub tables: BTreeMap<TableId, Table>,
    /// The table of each plan that was not empty.
    pub writes: Vec<TableId>,
    /// It refuses this table, for a set whose name starts like this.
    pub refuses: Option<(TableId, &'static str)>,
    pub locked: bool,
    pub awaiting_scan: Vec<Instant>,
}

#[derive(Clone, Default)]
pub struct InMemory(Arc<Mutex<Kernel>>);

impl Dataplane for InMemory {
    fn apply(&mut self, id: TableId, compiler: Option<&mut Compiler>) -> Result<bool, Error> {
        let mut kernel = self.0.lock().unwrap();
        let Some(Compiler { desired, .. }) = compiler else { return Ok(kernel.tables.remove(&id).is_some()) };
        if let Some((_, start)) = kernel.refuses.filter(|(table, _)| *table == id)
            && let Some(set) = desired.table().sets.keys().find(|name| name.starts_with(start))
        {
            let cause = io::ErrorKind::OutOfMemory.into();
            return Err(Error::Refused { action: "add a set".into(), object: Some(set.clone()), cause });
        }
        let plan = if desired.has_been_planned() {
            desired.plan()
        } else {
            desired.plan_from(kernel.tables.get(&id))
        };
        for op in plan.iter().flat_map(|commit| &commit.ops) {
            assert!(kernel.tables.entry(id).or_default().apply(op.clone()), "{op:?}");
        }
        kernel.writes.extend((!plan.is_empty()).then_some(id));
        Ok(!plan.is_empty())
    }

    fn notify_when_scanned(&mut self, time: Instant) {
        self.0.lock().unwrap().awaiting_scan.push(time);
    }

    fn has_complete_table(&mut self) -> Result<bool, Error> {
        Ok(!self.0.lock().unwrap().tables.is_empty())
    }

    fn needs_resync(&self) -> bool {
        false
    }

    fn set_interfaces(&mut self, _: &PodInterfaces) -> Result<(), Error> {
        Ok(())
    }

    fn topology(&mut self, _: &PodInterfaces, _: &Engine, _: bool) -> Result<Topology, Error> {
        Ok(Topology::default())
    }

    fn lacks_links(&self) -> bool {
        false
    }

    fn keep_adopted(&mut self, _: &Arc<Routes>) -> Result<(), Error> {
        Ok(())
    }

    fn lapse(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn check_ipvs(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn pause(&mut self, _: Option<Duration>) -> Result<(), Error> {
        Ok(())
    }

    fn lookups(&self) -> dataplane::DnsLookups {
        Default::default()
    }

    fn paused_until(&self) -> Option<Timestamp> {
        None
    }

    fn resync(&mut self, _: Option<Edit>) {}
    fn maintain(&mut self) {}
    fn set_sandboxes(&mut self, _: Vec<IpAddr>, _: Vec<IpAddr>) {}
    fn label_counters(&mut self, _: &Engine, _: &Compiler) {}
}

pub struct Driver {
    pub main_loop: MainLoop<InMemory>,
    pub now: Instant,
    pub watches_remote_pods: watch::Receiver<bool>,
    kernel: InMemory,
    cluster: Cluster,
}

impl Driver {
    pub fn new(settings: Settings) -> Self {
        Self::with_source(settings, false)
    }

    pub fn with_source(settings: Settings, from_api: bool) -> Self {
        let kernel = InMemory::default();
        let read_back_period = Duration::from_secs(60);
        let (wanted, watches_remote_pods) = watch::channel(true);
        let remote_pods = from_api.then(|| RemotePods::new(wanted, Duration::from_secs(300)));
        let options = Options {
            node: NODES[0].into(),
            settings,
            from_api,
            reads_cni_results: false,
            read_back_period,
            remote_pods,
        };
        let shared = kernel.clone();
        let connect =
            move || if shared.0.lock().unwrap().locked { Err(Error::Locked(1)) } else { Ok(shared.clone()) };
        let mut main_loop =
            MainLoop::new(options, connect, Latency::new(&Default::default(), false).unwrap());
        main_loop.take(Input::Routes(Routes::default()));
        Self { main_loop, now: Instant::now(), watches_remote_pods, kernel, cluster: Cluster::default() }
    }

    pub fn kernel(&self) -> MutexGuard<'_, Kernel> {
        self.kernel.0.lock().unwrap()
    }

    /// Sends the difference, as complete lists of these kinds.
    pub fn send(&mut self, cluster: &Cluster, kinds: &[Kind]) {
        let (events, current) =
            (cluster.since(&self.cluster), kinds.iter().map(|kind| (*kind, self.now)).collect());
        self.main_loop.take(Input::Objects(Update {
            events,
            synced: kinds.into(),
            current,
            received: self.now,
        }));
        self.cluster = cluster.clone();
    }

    pub fn turn(&mut self) -> Arc<Snapshot> {
        self.main_loop.turn(self.now);
        self.main_loop.snapshots().borrow().clone()
    }

    pub fn go_to(&mut self, cluster: &Cluster) -> Arc<Snapshot> {
        self.send(cluster, &Kind::ALL);
        self.turn()
    }
}
