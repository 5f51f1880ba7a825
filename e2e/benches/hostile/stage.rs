//! A cluster of 5,000 pods, and a node with a pod of each of many tenants.

use std::{env, thread};

use fixtures::{
    Pod, namespace,
    workload::{PODS_PER_NAMESPACE, labels, ordinary, policies, remote_addresses},
};
use podfence_e2e::{Agent, Api, BRIDGED, Bed, MemoryCgroup, ROUTED, nft, usage, within};
use policy::MemoryLimit;
use serde_json::{Value, json};

const TEAMS: usize = 100;
pub const TENANTS: usize = 130;
/// A namespace with no pod.
pub const EMPTY: &str = "empty";

pub struct Stage {
    pub bed: Bed,
    pub node: usize,
    cgroup: Option<MemoryCgroup>,
}

impl Stage {
    pub fn new() -> Self {
        let (mut bed, node) =
            (Bed::without_agents(), if env::var_os("BENCH_BRIDGED").is_some() { BRIDGED } else { ROUTED });
        for tenant in 0..TENANTS {
            let (sandbox, pod) = bed
                .pod_with(&format!("tenant{tenant}/pod"), node, |pod| pod.labels(json!({"app": "tenant"})));
            bed.write_cni_result(node, &sandbox, &pod.0, &bed.uid(&pod.0));
            // The pod's link goes with its namespace.
            std::mem::forget(sandbox);
        }
        bed.control.api.create(&namespace(EMPTY, json!({})));
        let stage = Self { bed, node, cgroup: None };
        eprintln!("creating {} pods", TEAMS * PODS_PER_NAMESPACE);
        thread::scope(|scope| {
            for (first, api) in (0..4).map(|first| (first, stage.client())) {
                scope.spawn(move || {
                    (first..TEAMS).step_by(4).for_each(|team| create_team(&api, team, 1 - node))
                });
            }
        });
        stage
    }

    /// One for another thread.
    pub fn client(&self) -> Api {
        Api::new(&self.bed.control.netns, &self.bed.control.kubeconfig("admin"), true)
    }

    pub fn agent(&self) -> &Agent {
        self.bed.agent(self.node)
    }

    /// Starts an agent on a node with no table, under the chart's limit.
    pub fn restart(&mut self) {
        self.stop();
        nft(&self.bed.node(self.node).netns, &["flush ruleset"], "");
        self.cgroup = None;
        self.cgroup = Some(MemoryCgroup::new(MemoryLimit::default().0));
        self.start();
    }

    pub fn stop(&mut self) {
        self.bed.machines[self.node].agent = None;
    }

    /// The table stays, and so does its charge on the cgroup.
    pub fn start(&mut self) {
        self.bed.start_agent(self.node);
        self.cgroup.iter().for_each(|cgroup| cgroup.add(self.agent().process.id()));
        self.agent().await_ready();
        self.settle();
    }

    /// Waits until the agent has obeyed all that the API server holds. It panics if the agent has been killed.
    pub fn settle(&self) {
        let process = self.agent().process.id();
        within(300, || {
            let is_resting = usage::await_rest(process);
            assert!(usage::mebibytes(process, "VmRSS:").is_some(), "the agent has been killed");
            let waiting = ["podfence_loading_namespaces", "podfence_queued_objects"]
                .map(|name| self.agent().metric(name));
            (is_resting && waiting == [0.0; 2]).then_some(()).ok_or("the agent is still at work")
        });
    }

    /// Of the process, and of the cgroup.
    pub fn peak_mebibytes(&self) -> (f64, f64) {
        let resident =
            usage::mebibytes(self.agent().process.id(), "VmHWM:").expect("the agent has been killed");
        (resident, self.cgroup.as_ref().map_or(0.0, MemoryCgroup::peak_mebibytes))
    }

    /// Rules, sets and elements.
    pub fn table(&self) -> [f64; 3] {
        ["rule", "set", "element"]
            .map(|kind| self.agent().metric(&format!(r#"podfence_table_objects{{kind="{kind}"}}"#)))
    }

    pub fn faults(&self) -> f64 {
        self.agent().metric("podfence_faulty_policies")
    }

    pub fn remove(&self, policies: &[Value]) {
        policies.iter().for_each(|policy| _ = self.bed.control.api.remove(policy));
    }
}

impl Drop for Stage {
    /// A cgroup with a process cannot be removed.
    fn drop(&mut self) {
        self.stop();
    }
}

fn create_team(api: &Api, team: usize, node: usize) {
    api.create(&namespace(&format!("team{team}"), json!({})));
    let pod = |number| {
        let pod =
            Pod::new(&format!("team{team}/pod{number}"), node, 0).addresses(&remote_addresses(team, number));
        ordinary(pod).labels(labels(team, number % 4)).0
    };
    (0..PODS_PER_NAMESPACE).map(pod).chain(policies(team)).for_each(|object| api.create(&object));
}

/// Creates a policy or replaces it. The answer, which is as large, is not decoded.
pub fn put(api: &Api, policy: &Value) {
    let written = api.try_request("PUT", &Api::path(policy), policy);
    written.or_else(|_| api.try_request("POST", &podfence_e2e::collection(policy), policy)).unwrap();
}
