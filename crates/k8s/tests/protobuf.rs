//! Pods in protobuf give the same model as in JSON.

use fixtures::{Pod, model, protobuf};
use podfence_k8s::watch::Replay;
use policy::{Cluster, Event};
use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::select,
    test_runner::RngSeed,
};
use serde_json::{Value, json};

fn cluster(events: Vec<Event>) -> Cluster {
    let mut cluster = Cluster::default();
    events.into_iter().for_each(|event| cluster.apply(event));
    cluster
}

fn maybe(choices: &'static [&'static str]) -> impl Strategy<Value = Option<&'static str>> {
    option::of(select(choices))
}

fn time() -> impl Strategy<Value = Option<&'static str>> {
    maybe(&["1969-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "2026-03-04T05:06:07Z", "9000-01-01T00:00:00Z"])
}

fn containers() -> impl Strategy<Value = Vec<Value>> {
    let port = (maybe(&["http", "dns"]), 1..=u16::MAX, maybe(&["TCP", "UDP", "SCTP"]))
        .prop_map(|(name, number, protocol)| json!({"name": name, "hostPort": 7, "containerPort": number, "protocol": protocol}));
    let container = (vec(port, 0..3), maybe(&["Always", "Never"]), 0..400_usize).prop_map(|(ports, restart, size)| {
        json!({"name": "c", "ports": ports, "restartPolicy": restart, "env": [{"value": "x".repeat(size)}]})
    });
    vec(container, 0..3)
}

fn pod() -> impl Strategy<Value = Value> {
    let uid = || maybe(&["u", "0b0f5a52-6c1e-4a52-9a3e-5d1c2b3a4f00", "5f1d3c0a9b8e7d6c5b4a39281706f5e4"]);
    let labels =
        btree_map(prop::char::range('a', 'd').prop_map(String::from), select(&["", "x", "y.z"][..]), 0..4);
    let owner = (select(&["ReplicaSet", "Job"][..]), select(&["web", "web-x"][..]), option::of(any::<bool>()))
        .prop_map(|(kind, name, controller)| json!({"kind": kind, "name": name, "uid": "1", "controller": controller}));
    let metadata = (uid(), time(), labels, uid(), vec(owner, 0..3)).prop_map(|(uid, deleted, labels, mirror, owners)| {
        let annotations = mirror.map(|uid| json!({"kubernetes.io/config.mirror": uid, "other": "text"}));
        json!({"namespace": "a", "uid": uid, "deletionTimestamp": deleted, "labels": labels, "annotations": annotations, "ownerReferences": owners})
    });
    let spec = (maybe(&["one", "two"]), prop::bool::weighted(0.1), containers(), containers()).prop_map(
        |(node, host, main, init)| json!({"nodeName": node, "hostNetwork": host, "containers": main, "initContainers": init}),
    );
    let condition = (select(&["Ready", "PodReadyToStartContainers"][..]), time(), time())
        .prop_map(|(kind, probed, changed)| json!({"type": kind, "lastProbeTime": probed, "lastTransitionTime": changed}));
    let addresses =
        vec(select(&["10.0.0.1", "010.0.0.2", "fd00::1"][..]).prop_map(|ip| json!({"ip": ip})), 0..3);
    let phase = maybe(&["Pending", "Running", "Running", "Succeeded", "Failed", "Unknown"]);
    let status = (phase, vec(condition, 0..3), maybe(&["", "10.0.0.3"]), addresses, time()).prop_map(
        |(phase, conditions, first, all, started)| {
            json!({"phase": phase, "conditions": conditions, "hostIP": "10.9.9.9", "podIP": first, "podIPs": all, "startTime": started})
        },
    );
    (metadata, spec, status).prop_map(
        |(metadata, spec, status)| json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_list_and_a_watch_give_the_model_that_json_gives(mut pods in vec(pod(), 0..6)) {
        for (index, pod) in pods.iter_mut().enumerate() {
            pod["metadata"]["name"] = format!("pod{index}").into();
        }
        let expected = model(&pods).pods;
        let listed = Replay::default().list(&protobuf::list(pods.clone())).unwrap();
        prop_assert_eq!(&cluster(listed).pods, &expected);

        let stream = |kind| Vec::from_iter(pods.iter().flat_map(|pod| protobuf::event(kind, pod)));
        let mut replay = Replay::default();
        prop_assert_eq!(&cluster(replay.watch(&stream("ADDED")).unwrap()).pods, &expected);
        prop_assert_eq!(replay.watch(&[stream("MODIFIED"), stream("BOOKMARK")].concat()).unwrap(), []);
        prop_assert_eq!(replay.watch(&stream("DELETED")).unwrap().len(), expected.len());
    }
}

#[test]
fn a_list_or_an_event_that_breaks_off_anywhere_is_an_error() {
    let pods = [2, 3].map(|number| Pod::new(&format!("a/pod{number}"), 0, number).0);
    let (list, event) = (protobuf::list(pods.clone()), protobuf::event("ADDED", &pods[0]));
    assert_eq!(Replay::default().list(&list).unwrap().len(), 2);
    // The last two bytes are an empty field that follows the items.
    assert!((0..list.len() - 2).all(|length| Replay::default().list(&list[..length]).is_err()));
    assert!((1..event.len()).all(|length| Replay::default().watch(&event[..length]).is_err()));
}

#[test]
fn invalid_utf_8_in_a_pod_does_not_fail_its_list() {
    let pod = Pod::new("a/pod", 0, 2).with("status.conditions", json!([{"type": "~"}]));
    let mut list = protobuf::list([pod.with("metadata.annotations", json!({"note": "~"})).0]);
    assert_eq!(list.iter_mut().filter(|byte| **byte == b'~').map(|byte| *byte = 0xff).count(), 2);
    assert_eq!(Replay::default().list(&list).unwrap().len(), 1);
}
