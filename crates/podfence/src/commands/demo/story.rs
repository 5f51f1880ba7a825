//! The demo's cluster and its policies.

use netns::{Host, Node};
use serde_json::{Value, json};

pub const NODE: &str = "demo";
pub const PORT: u16 = 8080;
/// Namespace and name. The name is also the `app` label.
pub const PODS: [(&str, &str); 4] = [("shop", "web"), ("shop", "api"), ("shop", "db"), ("ops", "monitor")];

/// Outside the cluster. The first pod looks them up.
pub const SITES: [&str; 2] = ["api.example.com", "ads.example.net"];

pub struct Step {
    pub title: &'static str,
    /// Added to those before it.
    pub policy: Option<&'static str>,
}

pub const STEPS: [Step; 5] = [
    Step { title: "With no policy, every pod reaches every other.", policy: None },
    Step {
        title: "Deny all ingress in the shop namespace.",
        policy: Some(include_str!("deny-ingress.yaml")),
    },
    Step {
        title: "Let the api reach the db, on a named port.",
        policy: Some(include_str!("db-from-api.yaml")),
    },
    Step {
        title: "Let the web pod and the ops namespace reach the api.",
        policy: Some(include_str!("api-from-web-and-ops.yaml")),
    },
    Step {
        title: "Let the db open no connection. Its answers still pass.",
        policy: Some(include_str!("db-no-egress.yaml")),
    },
];

/// It follows the others, and is shown with the sites.
pub const BY_NAME: Step = Step {
    title: "Outside the cluster, let the web pod reach api.example.com and nothing else.",
    policy: Some(include_str!("web-by-name.yaml")),
};

pub fn cluster(node: &Node, pods: &[Host], dns_pod: &Host) -> Value {
    let ranges = node.ranges.map(|range| range.to_string());
    let node =
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}, "spec": {"podCIDRs": ranges}});
    let all = PODS.iter().zip(pods).chain([(&("kube-system", "kube-dns"), dns_pod)]);
    let pods = all.map(|((namespace, name), pod)| {
        let key = if *namespace == "kube-system" { "k8s-app" } else { "app" };
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": namespace, "name": name, "labels": {key: name}},
            "spec": {"nodeName": NODE, "containers": [{"ports": [{"name": "main", "containerPort": PORT}]}]},
            "status": {"podIPs": pod.addresses.map(|address| json!({"ip": address}))},
        })
    });
    json!({"apiVersion": "v1", "kind": "List", "items": pods.chain([node]).collect::<Value>()})
}
