//! Finds the pod interfaces, and keeps netfilter on for the bridges among them.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use engine::Engine;
use ipnet::IpNet;
use kernel::{Bridges, Routes};
use tokio::runtime::Handle;

pub struct Interfaces {
    routes: Arc<Routes>,
    /// The ranges and the local addresses from which `found` came. `None` after
    /// the routes have changed.
    basis: Option<(Vec<IpNet>, Vec<IpAddr>)>,
    found: BTreeSet<u32>,
    /// The uplinks among them.
    excluded: BTreeSet<u32>,
    /// Whether a pod has been seen with a route of its own.
    routed: bool,
    bridges_checked: bool,
    bridges: Bridges,
    runtime: Handle,
}

impl Interfaces {
    pub fn new() -> Result<Self, kernel::Error> {
        Ok(Self {
            routes: Arc::default(),
            basis: None,
            found: BTreeSet::new(),
            excluded: BTreeSet::new(),
            routed: false,
            bridges_checked: false,
            bridges: Bridges::open()?,
            runtime: Handle::current(),
        })
    }

    pub fn set_routes(&mut self, routes: Arc<Routes>) {
        self.routes = routes;
        self.basis = None;
    }

    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    pub fn check_namespace(&self, engine: &Engine) -> Result<(), kernel::Error> {
        // The check cannot fail unless an uplink was found among the pod interfaces.
        let Some(node) = engine.node().filter(|_| !self.excluded.is_empty()) else { return Ok(()) };
        self.routes.check_namespace(engine.pod_ranges(), &Vec::from_iter(node.addresses.clone()))
    }

    /// The pod interfaces, if they may have changed.
    ///
    /// The local pods are followed by their routes too. Otherwise a node without ranges, or a CNI
    /// that ignores them, would leave the bridge unfiltered and look healthy.
    pub fn refresh(&mut self, engine: &Engine) -> Option<BTreeSet<u32>> {
        let ranges = engine.pod_ranges();
        if self
            .basis
            .as_ref()
            .is_some_and(|(old, pods)| old == ranges && engine.local_addresses().eq(pods.iter().copied()))
        {
            return None;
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

        // An uplink is no pod interface, though as a bridge with pods on it it must be filtered.
        let excluded = &self.found & &self.routes.uplinks(&pods);
        for index in &excluded - &self.excluded {
            tracing::warn!(
                index,
                "a link to pods has a default route, so link-local, multicast and forged packets are not stopped on it"
            );
        }
        self.excluded = excluded;
        self.basis = Some((ranges.into(), pods));
        self.bridges_checked = false;
        Some(&self.found - &self.excluded)
    }

    pub fn filter_bridges(&mut self) -> Result<(), kernel::Error> {
        if !self.bridges_checked {
            for bridge in self.runtime.block_on(self.bridges.filter(&self.found))? {
                tracing::info!(bridge, "turned netfilter on for the pod bridge");
            }
            self.bridges_checked = true;
        }
        Ok(())
    }
}
