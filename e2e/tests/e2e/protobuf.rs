//! What a real API server writes in protobuf means the same as its JSON.

use fixtures::{Pod, random::World, workload::ordinary};
use k8s::watch::Replay;
use podfence_e2e::ControlPlane;
use policy::Cluster;
use serde_json::{Value, json};

#[test]
fn a_list_and_a_watch_of_pods_give_the_model_that_json_gives() {
    let api = &mut ControlPlane::take().api;
    let init = |name: &str, restart: Option<&str>, port: u16| json!({"name": name, "image": "none", "restartPolicy": restart, "ports": [{"name": name, "containerPort": port, "hostPort": 9}]});
    let unusual = [
        ordinary(Pod::new("a/ordinary", 0, 2)).port("sig", "SCTP", 65535).port("dns", "UDP", 53),
        Pod::new("a/sidecar", 0, 3)
            .with("spec.initContainers", json!([init("side", Some("Always"), 1), init("once", None, 2)])),
        Pod::new("a/mirror", 0, 4)
            .with("metadata.annotations", json!({"kubernetes.io/config.mirror": "static"})),
        Pod::new("a/terminating", 0, 5).labels(json!({"empty": ""})).terminating(),
        Pod::new("a/host", 0, 6).with("spec.hostNetwork", true),
        Pod::new("a/pending", 0, 7).with("status", Value::Null),
        Pod::new("a/unbound", 0, 8).with("status", Value::Null).with("spec.nodeName", Value::Null),
    ];
    let start = api.request("GET", "/api/v1/pods", &Value::Null)["metadata"]["resourceVersion"].take();
    unusual.iter().for_each(|pod| api.apply(&pod.0));
    let (mut follower, mut listed) = (Replay::default(), Cluster::default());
    for seed in 0..5 {
        api.follow(&World::new(seed));
        follower
            .list(&api.protobuf("/api/v1/pods"))
            .unwrap()
            .into_iter()
            .for_each(|event| listed.apply(event));
        assert_eq!(listed.pods, api.model().pods, "seed {seed}");
    }
    assert!(listed.pods.len() > 5);

    let stream = api.protobuf(&format!(
        "/api/v1/pods?watch=1&timeoutSeconds=2&resourceVersion={}",
        start.as_str().unwrap()
    ));
    let mut watched = Cluster::default();
    Replay::default().watch(&stream).unwrap().into_iter().for_each(|event| watched.apply(event));
    assert_eq!(watched.pods, listed.pods);
}
