//! Works out from the routes which interfaces lead to pods.

use std::{collections::BTreeSet, mem, net::IpAddr, sync::Arc};

use engine::Engine;
use ipnet::IpNet;
use netlink::Routes;
use policy::Sandbox;

#[derive(Default)]
pub struct PodInterfaces {
    pub routes: Arc<Routes>,
    /// The ranges and the local addresses from which `found` came. `None` after
    /// the routes have changed.
    inputs: Option<(Vec<IpNet>, Vec<IpAddr>)>,
    /// The engine's local revision when they were last compared.
    revision: u64,
    /// With the uplinks, which as bridges with pods on them must be filtered too.
    pub found: BTreeSet<u32>,
    /// The uplinks among them.
    excluded: BTreeSet<u32>,
    /// Whether a pod has been seen with a route of its own.
    routed: bool,
    sandboxes: Vec<Sandbox>,
}

impl PodInterfaces {
    pub fn set_routes(&mut self, routes: Arc<Routes>) {
        self.routes = routes;
        self.inputs = None;
    }

    pub fn set_sandboxes(&mut self, sandboxes: Vec<Sandbox>) {
        self.sandboxes = sandboxes;
    }

    /// The latest that has an address.
    pub(crate) fn sandbox(&self, address: IpAddr) -> Option<&Sandbox> {
        self.sandboxes
            .iter()
            .filter(|each| each.addresses.contains(&address))
            .max_by_key(|each| each.recorded)
    }

    pub fn check_namespace(&self, engine: &Engine) -> Result<(), netlink::Error> {
        // The check cannot fail unless an uplink was found among the pod interfaces.
        let Some(node) = engine.node().filter(|_| !self.excluded.is_empty()) else { return Ok(()) };
        self.routes.check_namespace(engine.pod_ranges(), &Vec::from_iter(node.addresses.clone()))
    }

    pub fn get(&self) -> BTreeSet<u32> {
        &self.found - &self.excluded
    }

    /// Returns whether the interfaces or the routes may have changed.
    ///
    /// The local pods are followed by their routes too. Otherwise a node without ranges, or a CNI
    /// that ignores them, would leave the bridge unfiltered and look healthy.
    pub fn refresh(&mut self, engine: &Engine) -> bool {
        let ranges = engine.pod_ranges();
        let is_same_revision = mem::replace(&mut self.revision, engine.local_revision()) == self.revision;
        if self.inputs.as_ref().is_some_and(|(old, pods)| {
            old == ranges && (is_same_revision || engine.local_addresses().eq(pods.iter().copied()))
        }) {
            return false;
        }
        let pods: Vec<_> = engine.local_addresses().collect();
        let (own, shared): (Vec<_>, Vec<_>) = pods
            .iter()
            .filter_map(|pod| self.routes.toward(*pod))
            .partition(|(net, _)| net.prefix_len() == net.max_prefix_len());
        // Where pods have routes of their own, a wider one only shows that a pod's veth has gone.
        self.routed |= !own.is_empty();
        let followed = if self.routed { own } else { shared };
        self.found = self.routes.interfaces_within(ranges);
        self.found.extend(followed.into_iter().map(|(_, interface)| interface));

        let excluded = &self.found & &self.routes.uplinks(&pods);
        for index in &excluded - &self.excluded {
            tracing::warn!(
                index,
                "a link to pods has a default route, so link-local packets are not stopped on it"
            );
        }
        self.excluded = excluded;
        self.inputs = Some((ranges.into(), pods));
        true
    }
}
