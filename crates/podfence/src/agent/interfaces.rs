//! Finds the pod interfaces, and keeps netfilter on for the bridges among them.

use std::{collections::BTreeSet, net::IpAddr};

use engine::Engine;
use ipnet::IpNet;
use kernel::{Bridges, Routes};
use tokio::runtime::Handle;

pub struct Interfaces {
    /// From `--pod-cidrs`. They replace the Node's.
    given_ranges: Vec<IpNet>,
    routes: Routes,
    /// The ranges and the local addresses outside them from which `found` came. `None` after
    /// the routes have changed.
    basis: Option<(Vec<IpNet>, Vec<IpAddr>)>,
    found: BTreeSet<u32>,
    bridges_checked: bool,
    bridges: Bridges,
    runtime: Handle,
}

impl Interfaces {
    pub fn new(given_ranges: Vec<IpNet>) -> Result<Self, kernel::Error> {
        Ok(Self {
            given_ranges,
            routes: Routes::default(),
            basis: None,
            found: BTreeSet::new(),
            bridges_checked: false,
            bridges: Bridges::open()?,
            runtime: Handle::current(),
        })
    }

    pub fn set_routes(&mut self, routes: Routes) {
        self.routes = routes;
        self.basis = None;
    }

    /// The pod interfaces, if they may have changed.
    ///
    /// A local pod outside the ranges is followed by its own route. Otherwise a node without
    /// ranges, or a CNI that ignores them, would leave the bridge unfiltered and look healthy.
    pub fn refresh(&mut self, engine: &Engine) -> Option<BTreeSet<u32>> {
        let ranges = match engine.node() {
            Some(node) if self.given_ranges.is_empty() => &node.pod_ranges,
            _ => &self.given_ranges,
        };
        let outside = |address: &IpAddr| !ranges.iter().any(|range| range.contains(address));
        let strays: Vec<_> = engine.local_addresses().filter(outside).collect();
        if self.basis.as_ref().is_some_and(|basis| (&basis.0, &basis.1) == (ranges, &strays)) {
            return None;
        }
        self.found = &self.routes.interfaces_within(ranges) | &self.routes.interfaces_toward(&strays);
        self.basis = Some((ranges.clone(), strays));
        self.bridges_checked = false;
        // An uplink is no pod interface, though as a bridge with pods on it it must be filtered.
        Some(&self.found - self.routes.uplinks())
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
