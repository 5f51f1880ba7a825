//! The API server and what it holds.

use std::{
    sync::{
        MutexGuard,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use fixtures::{
    namespace,
    workload::{PODS_PER_NAMESPACE, Workload, policies},
};
use podfence_e2e::{Api, ControlPlane};
use serde_json::{Value, json};

const WRITERS: usize = 4;

pub struct Cluster {
    pub control: MutexGuard<'static, ControlPlane>,
    pub workload: Workload,
}

impl Cluster {
    pub fn new() -> Self {
        let control = ControlPlane::take();
        [0, 1].into_iter().for_each(|node| control.api.create(&fixtures::node(node)));
        Self { control, workload: Workload(0) }
    }

    pub fn grow(&mut self, to: Workload) {
        let from = std::mem::replace(&mut self.workload, to);
        if from.0 > 0 {
            let mut moved = Vec::from_iter(from.local().chain(to.local().filter(|(team, _)| *team < from.0)));
            moved.sort_unstable();
            moved.dedup();
            for (team, number) in moved {
                self.delete(&from.pod(team, number).0);
                self.control.api.create(&to.pod(team, number).0);
            }
        }
        self.in_parallel("namespaces", to.0 - from.0, |api, index| {
            let team = from.0 + index;
            api.create(&namespace(&format!("team{team}"), json!({})));
            let pods = (0..PODS_PER_NAMESPACE).map(|number| to.pod(team, number).0);
            pods.chain(policies(team)).for_each(|object| api.create(&object));
        });
    }

    /// Does a job for each index, and shows its progress.
    pub fn in_parallel(&self, what: &str, count: usize, job: impl Fn(&Api, usize) + Sync) {
        let (next, netns, kubeconfig) =
            (AtomicUsize::new(0), &self.control.netns, self.control.kubeconfig("admin"));
        let write = || {
            let api = Api::new(netns, &kubeconfig, true);
            for index in
                (0..count).map(|_| next.fetch_add(1, Ordering::Relaxed)).take_while(|index| *index < count)
            {
                job(&api, index);
                if (index + 1) % count.div_ceil(50) == 0 {
                    eprint!("\r{what}: {} of {count}", index + 1);
                }
            }
        };
        thread::scope(|scope| (0..WRITERS).for_each(|_| drop(scope.spawn(write))));
        eprintln!();
    }

    /// An update that no verdict rests on, of a remote pod in one of the namespaces.
    pub fn restart_container(&self, index: usize) {
        let pod = self.workload.pod(index % self.workload.0, PODS_PER_NAMESPACE - 2).0;
        let count = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() % 1_000_000_000;
        let patch =
            json!([{"op": "replace", "path": "/status/containerStatuses/0/restartCount", "value": count}]);
        self.patch(&pod, "/status", &patch);
    }

    pub fn delete(&self, object: &Value) {
        self.control.api.remove(object);
    }

    pub fn patch(&self, object: &Value, part: &str, body: &Value) {
        self.control.api.try_request("PATCH", &(Api::path(object) + part), body).unwrap();
    }
}
