//! A cluster of ordinary applications: 50 pods and 5 policies to a namespace.

use std::net::IpAddr;

use fixtures::{Pod, parse, policy};
use podfence_e2e::{BRIDGED, ROUTED};
use serde_json::{Value, json};

pub const NAMESPACES: usize = 100;
pub const PODS_PER_NAMESPACE: usize = 50;
pub const LOCAL_PODS: usize = 110;
/// Pod number `n` of a namespace runs application `n % 4`, which admits the next one.
const APPS: usize = 4;

pub fn remote_addresses(namespace: usize, number: usize) -> [IpAddr; 2] {
    [parse(&format!("10.100.{namespace}.{number}")), parse(&format!("fd00:100:{namespace}::{number}"))]
}

/// The measured node has the first pods of every namespace, so each has active policies.
pub fn pod(namespace: usize, number: usize) -> Pod {
    let (id, rank) = (format!("team{namespace}/pod{number}"), number * NAMESPACES + namespace);
    let pod = match u8::try_from(rank + 2) {
        Ok(host) if rank < LOCAL_PODS => Pod::new(&id, ROUTED, host),
        _ => Pod::new(&id, BRIDGED, 0).addresses(&remote_addresses(namespace, number)),
    };
    let statuses = ["main", "proxy"].map(|name| {
        let state = json!({"running": {"startedAt": "2026-01-01T00:00:00Z"}});
        json!({"name": name, "image": "app:1", "imageID": "f".repeat(64), "ready": true, "restartCount": 0, "state": state})
    });
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}));
    pod.labels(labels(namespace, number % APPS))
        .with(
            "spec.containers",
            json!([container("main", "http", 8080), container("proxy", "metrics", 9090)]),
        )
        .with("status.conditions", json!(conditions))
        .with("status.containerStatuses", json!(statuses))
        .with("status.startTime", "2026-01-01T00:00:00Z")
}

pub fn labels(namespace: usize, app: usize) -> Value {
    json!({"app": format!("app{app}"), "team": format!("team{namespace}"), "version": "v1", "pod-template-hash": format!("7d9f{namespace}x{app}")})
}

fn container(name: &str, port_name: &str, port: u16) -> Value {
    let env: Value = (0..14)
        .map(|index| json!({"name": format!("SETTING_{index}"), "value": "a value of ordinary length"}))
        .collect();
    let resources = json!({"cpu": "100m", "memory": "128Mi"});
    json!({
        "name": name, "image": "app:1", "env": env,
        "ports": [{"name": port_name, "containerPort": port}],
        "resources": {"requests": resources, "limits": resources},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": port}},
    })
}

pub fn policies(namespace: usize) -> impl Iterator<Item = Value> {
    let dns = json!({"to": [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "team0"}}}], "ports": [{"port": 53, "protocol": "UDP"}]});
    let default = policy(
        &format!("team{namespace}/default"),
        json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"], "egress": [dns]}),
    );
    (0..APPS).map(move |app| app_policy(namespace, app, 8443)).chain([default])
}

pub fn app_policy(namespace: usize, app: usize, port: u16) -> Value {
    let selector = |app: usize| json!({"matchLabels": {"app": format!("app{}", app % APPS)}});
    let internet = json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8", "192.168.0.0/16"]}});
    let spec = json!({
        "podSelector": selector(app),
        "ingress": [
            {"from": [{"podSelector": selector(app + 1)}], "ports": [{"port": "http"}, {"port": port}]},
            {"from": [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "team1"}}}], "ports": [{"port": "metrics"}]},
        ],
        "egress": [{"to": [{"podSelector": selector(app + APPS - 1)}], "ports": [{"port": 8080}]}, {"to": [internet], "ports": [{"port": 443}]}],
    });
    policy(&format!("team{namespace}/app{app}"), spec)
}
