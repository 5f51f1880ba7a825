//! The state that a test starts from.
//!
//! | Namespace | Pods on each node | Policies |
//! |---|---|---|
//! | `default` | A server, a friend and a stranger | `friends.yaml` |
//! | `open` | A receiver | None |
//! | `restricted` | None | Deny-all, but one port for pods with `role=allowed` |

use std::{
    fs::{self, File},
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
    thread,
};

use podfence_e2e::{Process, within};
use serde_json::Value;

use super::{
    await_eq,
    command::{background, log, processes},
    datagrams::{ALLOWED, DENIED, TALK, TALK_LOGS},
    nodes::{NODES, delete_tables, in_mounts},
    objects::{API, await_ready, create_all, pod, pods, set_policies, text, yaml},
};

/// The chart's agents reach the API server by this name, which the static binary has to resolve.
pub const API_SERVER_NAME: &str = "api.cluster.test";

#[derive(Clone, Copy, PartialEq)]
pub enum Install {
    Absent,
    /// `manifests/install.yaml`.
    Manifests,
    /// The chart, with these values in the syntax of `helm --set`.
    Chart(&'static str),
}

pub const CHART: Install = Install::Chart("");

struct Shared {
    /// `None` when it is not known.
    installed: Option<Install>,
    _outside_receiver: Process,
}

/// If the pods do not start, every test fails at once.
static SHARED: LazyLock<Mutex<Shared>> = LazyLock::new(|| {
    Mutex::new(Shared { installed: Some(Install::Absent), _outside_receiver: start_pods() })
});

/// A test's exclusive hold on the cluster.
pub struct Cluster(MutexGuard<'static, Shared>);

impl Cluster {
    /// Returns when the agents, if there are any, enforce the usual policies.
    pub fn with(install: Install) -> Self {
        let mut cluster = Self(SHARED.lock().unwrap_or_else(PoisonError::into_inner));
        log("begins");
        set_policies("default", &["friends"]);
        set_policies("open", &[]);
        if cluster.0.installed != Some(install) {
            cluster.install(install);
        } else if install != Install::Absent {
            run!("podfence wait");
        }
        cluster
    }

    /// Installs or upgrades as a user would, and returns as soon as the DaemonSet is rolled out.
    pub fn install(&mut self, install: Install) {
        let helm = match (self.0.installed.take(), install) {
            (Some(Install::Chart(_)), Install::Chart(_)) => "helm upgrade",
            (installed, _) => {
                if installed != Some(Install::Absent) {
                    remove_by_force();
                }
                "helm install --create-namespace"
            }
        };
        match install {
            Install::Absent => {}
            Install::Manifests => _ = run!("kubectl apply -f manifests/install.yaml"),
            Install::Chart(values) => {
                run!(
                    "{helm} podfence manifests/chart -n podfence --set apiServer=https://{API_SERVER_NAME}:6443
                    --set countRules=true,dashboard.enabled=true,maxUnavailable=100% --set={values}"
                );
            }
        }
        if install != Install::Absent {
            await_rollout();
        }
        self.0.installed = Some(install);
    }

    /// For a test that changes the installation by itself: the next one starts afresh.
    pub fn forget_install(&mut self) {
        self.0.installed = None;
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            self.forget_install();
        }
    }
}

/// Returns the receiver that stands for a host outside the cluster.
fn start_pods() -> Process {
    create_all("", &yaml("namespaces"));
    fs::create_dir(TALK_LOGS).unwrap();
    for name in ["sent", "received", "streamed"] {
        File::create(format!("{TALK_LOGS}/{name}")).unwrap();
    }
    for namespace in ["default", "open", "restricted"] {
        let account = format!("/api/v1/namespaces/{namespace}/serviceaccounts/default");
        within(60, || API.try_request("GET", &account, &Value::Null));
    }
    for node in NODES {
        for file in ["node", "receiver"] {
            create_all("default", &yaml(file).replace("NODE", &node.to_string()));
        }
        let name = format!("receiver-{node}");
        API.create(&pod("open", &name, node, &name, &format!("talk listen /talk {DENIED} {ALLOWED}")));
    }
    let receiver = background(&format!("{TALK} listen {TALK_LOGS} {DENIED} {ALLOWED}"));
    await_ready("default", "", 6);
    await_ready("open", "", 2);
    receiver
}

/// Removes any installation, without relying on podfence's own cleanup.
fn remove_by_force() {
    run!("helm uninstall podfence -n podfence --no-hooks --ignore-not-found");
    run!("kubectl delete -f manifests/install.yaml -l app.kubernetes.io/name=podfence --ignore-not-found");
    await_eq(60, || pods("podfence", "app.kubernetes.io/component=agent").len(), 0);
    await_eq(60, agent_processes, []);
    for node in NODES {
        delete_tables(node);
        run!("{} rm -f /var/lib/kubelet/plugins/podfence/flows.jsonl", in_mounts(node));
    }
}

pub fn await_rollout() {
    run!("kubectl -n podfence rollout status daemonset/podfence --timeout 120s");
}

/// The name of the node's one agent pod.
pub fn agent_pod(node: u8) -> String {
    let mut agents = pods("podfence", "app.kubernetes.io/component=agent");
    agents.retain(|pod| pod["spec"]["nodeName"] == format!("node-{node}"));
    assert_eq!(agents.len(), 1, "the agents of node-{node}");
    text(&agents[0]["metadata"]["name"]).into()
}

pub fn agent_processes() -> Vec<nix::unistd::Pid> {
    processes(|line| line == "podfence agent")
}

/// The names of an installation's objects, one a line.
pub fn installed_objects() -> String {
    run!(
        "kubectl get daemonsets,jobs,pods,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings
        --all-namespaces -o name -l app.kubernetes.io/name=podfence"
    )
}
