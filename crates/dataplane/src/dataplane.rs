//! All that the main loop asks of the kernel, so that a test can stand in its place.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use compiler::{Compiler, Topology};
use engine::Engine;
use jiff::Timestamp;
use netlink::{Edit, Error, Routes};
use nft::TableId;

use crate::{DnsLookups, PodInterfaces};

/// What the dataplane's own threads tell the loop.
pub enum Event {
    Edited(Edit),
    /// Scans of conntrack have begun to fail, or work again.
    Scanned(Result<(), String>),
    /// The answer to [`Dataplane::notify_when_scanned`].
    ScannedAsOf(Instant),
}

pub trait Dataplane {
    /// Makes an inet table and the bridge table of its name as the compiler has them, or removes both.
    /// Returns whether that took a commit.
    fn apply(&mut self, table: TableId, compiler: Option<&mut Compiler>) -> Result<bool, Error>;

    /// Until the first of those, keeps the tables that an earlier agent left as they were found.
    fn keep_adopted(&mut self, routes: &Arc<Routes>) -> Result<(), Error>;

    /// Hangs what would strand a node with no agent on a lease. Nothing is to be applied afterwards.
    fn lapse(&mut self) -> Result<(), Error>;

    /// Has the tables read back when they are next applied: after an edit, or else as a routine.
    fn resync(&mut self, edit: Option<Edit>);

    /// Whether the enforced table is still to be read back, because other programs' commits kept that from ending.
    fn needs_resync(&self) -> bool;

    /// Whether the kernel has a table that enforces, and that was written with the cluster-wide policies.
    fn has_complete_table(&mut self) -> Result<bool, Error>;

    /// Does what is due after the commits, or with time: it collects counters, and ends a pause.
    fn maintain(&mut self);

    /// Takes the routes, and turns netfilter on for the bridges among the pod interfaces.
    fn set_interfaces(&mut self, interfaces: &PodInterfaces) -> Result<(), Error>;

    /// Reads the links, as far as they may have changed. With `retry` it looks again for pods that it did not find.
    fn topology(
        &mut self,
        interfaces: &PodInterfaces,
        engine: &Engine,
        retry: bool,
    ) -> Result<Topology, Error>;

    /// Whether there are such pods.
    fn lacks_links(&self) -> bool;

    fn check_ipvs(&mut self) -> Result<(), Error>;

    /// Takes the addresses of the live sandboxes, and of those that have gone.
    fn set_sandboxes(&mut self, held: Vec<IpAddr>, released: Vec<IpAddr>);

    /// Notes whose packets the table is about to count.
    fn label_counters(&mut self, engine: &Engine, compiler: &Compiler);

    /// Has the time sent back once every open connection has been evaluated by the commits so far.
    fn notify_when_scanned(&mut self, time: Instant);

    /// Lets everything through for a time, or ends that. With no table yet, it takes effect with the first.
    fn pause(&mut self, time: Option<Duration>) -> Result<(), Error>;

    /// What the pods with a domain rule have looked up.
    fn lookups(&self) -> DnsLookups;

    fn paused_until(&self) -> Option<Timestamp>;
}
