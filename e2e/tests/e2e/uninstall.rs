//! A stopping agent finds out whether podfence is being removed. It has the account and the rights of
//! `manifests/install.yaml`.

use std::{
    fs,
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering},
};

use netns::Host;
use podfence_e2e::{Api, Bed, ControlPlane, ROUTED, eventually, nft};
use serde_json::{Value, json};

use crate::support::*;

const MANIFESTS: &str = include_str!("../../../manifests/install.yaml");

/// The manifests' objects under a name of their own, an agent that runs as their account, and a pod
/// that it does not know.
struct Installation {
    bed: Bed,
    name: String,
    objects: Vec<Value>,
    account: Api,
    state: PathBuf,
    unclaimed: Host,
}

impl Installation {
    fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("installation-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let objects: Vec<Value> = serde_saphyr::from_multiple(&MANIFESTS.replace("podfence", &name)).unwrap();
        let mut bed = Bed::without_agents();
        bed.control.api.apply(&fixtures::namespace(&name, json!({})));
        for object in objects.iter().filter(|object| object["kind"] != "Namespace") {
            bed.control.api.request("POST", &collection(object), object);
        }
        let path = format!("/api/v1/namespaces/{name}/serviceaccounts/{name}/token");
        let token = bed.control.api.request("POST", &path, &json!({"spec": {}}));
        let kubeconfig = bed.control.kubeconfig(token["status"]["token"].as_str().unwrap());
        bed.user = "account";
        fs::write(bed.folder.path().join(bed.user), &kubeconfig).unwrap();

        let folder = bed.folder.path().join("state");
        bed.extra_flags =
            vec![format!("--daemon-set={name}/{name}"), format!("--state-dir={}", folder.display())];
        let (account, unclaimed) = (Api::new(&bed.control.netns, &kubeconfig, false), bed.sandbox(ROUTED));
        let mut this = Self { bed, name, objects, account, state: folder.join("state.json"), unclaimed };
        let outside = this.bed.outside.clone();
        this.bed.expect(&probes(&[(&this.unclaimed, &outside, ECHO)]), &[]);
        this.bed.control.api.apply(&deny_all("a"));
        this.await_answer(&this.path("DaemonSet"), 200);
        this.start_agent();
        this
    }

    fn start_agent(&mut self) {
        self.bed.start_agent(ROUTED);
        self.bed.agent(ROUTED).await_ready();
        eventually(|| fs::metadata(&self.state));
    }

    fn path(&self, kind: &str) -> String {
        format!(
            "{}/{}",
            collection(self.objects.iter().find(|object| object["kind"] == kind).unwrap()),
            self.name
        )
    }

    fn delete(&self, kind: &str) {
        self.bed.control.api.request("DELETE", &self.path(kind), &Value::Null);
    }

    /// Waits until the API server's caches give the account this status.
    #[track_caller]
    fn await_answer(&self, path: &str, wanted: u16) {
        eventually(|| match self.account.try_request("GET", path, &Value::Null) {
            Ok(_) if wanted == 200 => Ok(()),
            Err(kube::Error::Api(status)) if status.code == wanted => Ok(()),
            other => Err(format!("{other:?}")),
        });
    }

    /// Sends SIGTERM, and waits for the agent to log this and end.
    #[track_caller]
    fn stop_agent(&mut self, said: &str) {
        let mut agent = self.bed.machines[ROUTED].agent.take().unwrap();
        agent.process.signal(nix::sys::signal::SIGTERM);
        assert!(eventually(|| agent.process.exit_status().ok_or("it is still running")).success());
        assert!(agent.process.log().contains(said), "{said}");
    }

    fn has_lease(&self) -> bool {
        nft(&self.bed.node(ROUTED).netns, &["list table inet podfence"], "").contains("set lease")
    }

    #[track_caller]
    fn expect_closed(&mut self) {
        let outside = self.bed.outside.clone();
        self.bed
            .expect(&[], &probes(&[(&self.unclaimed, &outside, ECHO), (&outside, &self.unclaimed, ECHO)]));
    }

    #[track_caller]
    fn expect_to_stay(&mut self) {
        assert!(self.state.exists() && !self.has_lease());
        self.expect_closed();
    }

    #[track_caller]
    fn expect_to_lapse(&mut self) {
        assert!(!self.state.exists() && self.has_lease());
        self.expect_closed();
        let (node, outside) = (self.bed.node(ROUTED), self.bed.outside.clone());
        load(
            &node,
            "flush set inet podfence lease; add element inet podfence lease { ipv4 timeout 1s, ipv6 timeout 1s }",
        );
        let paths = probes(&[(&self.unclaimed, &outside, ECHO), (&outside, &self.unclaimed, ECHO)]);
        self.bed.await_verdicts(&paths, &[]);
    }
}

/// The next test gets this control plane, where no controller empties a namespace.
impl Drop for Installation {
    fn drop(&mut self) {
        let api = &self.bed.control.api;
        _ = api.try_request("PATCH", &self.path("DaemonSet"), &json!({"metadata": {"finalizers": null}}));
        for kind in self.objects.iter().filter_map(|object| object["kind"].as_str()) {
            if kind != "Namespace" {
                _ = api.try_request("DELETE", &self.path(kind), &Value::Null);
            }
        }
    }
}

fn collection(object: &Value) -> String {
    let version = object["apiVersion"].as_str().unwrap();
    let root = if version == "v1" { "api" } else { "apis" };
    let namespace = object["metadata"]["namespace"].as_str().map(|name| format!("namespaces/{name}/"));
    format!(
        "/{root}/{version}/{}{}s",
        namespace.unwrap_or_default(),
        object["kind"].as_str().unwrap().to_lowercase()
    )
}

#[test]
fn an_update_leaves_the_default_deny_and_so_does_a_kill_when_the_daemon_set_is_gone() {
    let mut installation = Installation::new();
    installation.stop_agent("is still there");
    installation.expect_to_stay();
    installation.start_agent();
    installation.delete("DaemonSet");
    installation.bed.machines[ROUTED].agent = None;
    installation.expect_to_stay();
}

#[test]
fn an_api_server_that_does_not_answer_leaves_the_default_deny() {
    let mut installation = Installation::new();
    installation.delete("DaemonSet");
    let rule = format!("type filter hook output priority 0; oifname {} drop;", ControlPlane::LINK);
    load(&installation.bed.node(ROUTED), &format!("table inet outage {{ chain output {{ {rule} }}; }}"));
    installation.stop_agent("cannot tell");
    installation.expect_to_stay();
}

#[test]
fn a_missing_role_leaves_the_default_deny_and_the_loss_of_every_right_ends_it() {
    let mut installation = Installation::new();
    installation.delete("Role");
    installation.await_answer(&installation.path("DaemonSet"), 403);
    installation.stop_agent("cannot tell");
    installation.expect_to_stay();

    installation.start_agent();
    installation.delete("ClusterRoleBinding");
    installation.stop_agent("has lost its rights");
    installation.expect_to_lapse();
}

#[test]
fn the_default_deny_lapses_once_the_daemon_set_is_going_or_gone_until_an_agent_is_back() {
    let mut installation = Installation::new();
    let (path, finalizers) =
        (installation.path("DaemonSet"), |list| json!({"metadata": {"finalizers": list}}));
    for (finalizers, said) in
        [(finalizers(json!(["example.com/held"])), "is being deleted"), (finalizers(Value::Null), "is gone")]
    {
        installation.bed.control.api.request("PATCH", &path, &finalizers);
        _ = installation.bed.control.api.try_request("DELETE", &path, &Value::Null);
        installation.stop_agent(&format!("its DaemonSet {said}"));
        installation.expect_to_lapse();
        installation.start_agent();
        installation.expect_to_stay();
    }
}

/// The namespace's controller deletes the pods before anything else.
#[test]
fn the_default_deny_lapses_once_the_namespace_is_being_deleted() {
    let mut installation = Installation::new();
    installation.delete("Namespace");
    installation.stop_agent("its namespace is being deleted");
    installation.expect_to_lapse();
}

#[test]
fn the_default_deny_lapses_once_the_account_is_gone() {
    let mut installation = Installation::new();
    installation.delete("ServiceAccount");
    installation.await_answer(&installation.path("DaemonSet"), 401);
    installation.stop_agent("its account is gone");
    installation.expect_to_lapse();
}
