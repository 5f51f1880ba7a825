//! Logs what is wrong in the model, once each time that it goes wrong.

use std::{collections::BTreeSet, mem};

use engine::Engine;
use policy::Id;

use crate::status::fault_line;

#[derive(Default)]
pub struct Anomalies(BTreeSet<String>);

impl Anomalies {
    pub fn log(&mut self, engine: &Engine) {
        let node = engine.node().and_then(|node| node.fault.clone());
        let conflicts = engine.conflicts().into_iter().map(|(address, pods)| {
            let pods = pods.iter().map(Id::to_string).collect::<Vec<_>>().join(", ");
            format!("several pods show one address, and the first holds it: {address}: {pods}")
        });
        let faults = engine.suspensions().map(|(policy, fault)| fault_line(&policy.to_string(), fault));
        let known = mem::replace(&mut self.0, node.into_iter().chain(conflicts).chain(faults).collect());
        self.0.difference(&known).for_each(|line| tracing::warn!("{line}"));
    }
}
