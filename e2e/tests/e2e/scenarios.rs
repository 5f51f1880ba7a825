//! The scenarios in `e2e/scenarios`, for the evaluator and for real packets.
//!
//! They restate those of Kubernetes' own suite, `test/e2e/network/netpol`, and in `cluster/` those
//! of the conformance suite of kubernetes-sigs/network-policy-api. Each starts with no policy and
//! with pods a, b and c in every namespace. A policy whose name has no namespace is cluster-wide.
//! In an expectation all is allowed until a line says otherwise, and later lines override earlier
//! ones.

use std::{collections::BTreeMap, fs, path::Path};

use fixtures::{NODES, Pod, cluster_policy, namespace, policy};
use netns::{Host, Outcome, Probe, Service};
use podfence_e2e::Bed;
use policy::{Flow, Protocol};
use serde::Deserialize;
use serde_json::{Value, json};

const NAMESPACES: [&str; 5] = ["red", "green", "blue", "gold", "grey"];
const PORTS: [&str; 6] = ["TCP/80", "TCP/81", "UDP/80", "UDP/81", "SCTP/80", "SCTP/81"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Scenario {
    name: String,
    steps: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Step {
    apply: BTreeMap<String, Value>,
    delete: Vec<String>,
    label_pods: BTreeMap<String, Value>,
    label_namespaces: BTreeMap<String, Value>,
    expect: Vec<Expectation>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expectation {
    ports: Vec<String>,
    verdicts: Vec<String>,
}

impl Expectation {
    fn allows(&self, from: &str, to: &str) -> bool {
        let covers =
            |pattern: &str, id: &str| pattern.split('/').zip(id.split('/')).all(|(a, b)| a == "*" || a == b);
        self.verdicts.iter().fold(true, |allowed, line| match line.split(' ').collect::<Vec<_>>()[..] {
            [verdict @ ("allow" | "deny"), a, "->", b] if covers(a, from) && covers(b, to) => {
                verdict == "allow"
            }
            ["allow" | "deny", _, "->", _] => allowed,
            _ => panic!("{line:?} is not a verdict"),
        })
    }
}

type Pods = BTreeMap<String, (Host, Pod)>;

fn parse_port(text: &str) -> (Protocol, u16, Service) {
    let (protocol, port) = text.split_once('/').unwrap();
    let port = port.parse().unwrap();
    match protocol {
        "TCP" => (Protocol::Tcp, port, Service::Tcp(port)),
        "UDP" => (Protocol::Udp, port, Service::Udp(port)),
        "SCTP" => (Protocol::Sctp, port, Service::Sctp(port)),
        _ => panic!("{text:?} is not a port"),
    }
}

fn either_policy(id: &str, spec: Value) -> Value {
    if id.contains('/') { policy(id, spec) } else { cluster_policy(id, spec) }
}

fn load(folder: &str, pods: &Pods) -> Vec<Scenario> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).filter(|path| path.is_file()).collect();
    paths.sort();
    let read = |path| {
        let text = pods.iter().fold(fs::read_to_string(path).unwrap(), |text, (id, (host, _))| {
            let [v4, v6] = host.addresses.map(|address| address.to_string());
            text.replace(&format!("$v4({id})"), &v4).replace(&format!("$v6({id})"), &v6)
        });
        serde_saphyr::from_str::<Vec<Scenario>>(&text).unwrap()
    };
    paths.iter().flat_map(read).collect()
}

fn check(bed: &mut Bed, pods: &Pods, nodes: &[(String, Host)], expectation: &Expectation, name: &str) {
    let cluster = bed.sync();
    let (mut probes, mut outcomes) = (Vec::new(), Vec::new());
    let destinations =
        || pods.iter().map(|(id, (host, _))| (id, host)).chain(nodes.iter().map(|(id, host)| (id, host)));
    let paths = pods.keys().flat_map(|from| destinations().map(move |to| (from, to)));
    for (from, (to, host)) in paths.filter(|(from, (to, _))| from != to) {
        let allowed = expectation.allows(from, to);
        for (protocol, port, service) in expectation.ports.iter().map(|port| parse_port(port)) {
            for probe in Probe::both(&pods[from].0, host, service) {
                let flow = Flow {
                    source: probe.source,
                    destination: probe.destination,
                    port: Some((protocol, port)),
                    sent_by: None,
                    names: Vec::new(),
                };
                assert_eq!(
                    cluster.evaluate(&flow).allowed(),
                    allowed,
                    "{name}: the evaluator, on {from} -> {to} {service:?}"
                );
                probes.push(probe);
                outcomes.push(if allowed { Outcome::Connected } else { Outcome::Silent });
            }
        }
    }
    bed.expect_each(&probes, |index| outcomes[index], &format!("{name}: "));
}

#[test]
fn the_scenarios_of_the_kubernetes_suite_pass() {
    assert_eq!(run("scenarios", &NAMESPACES[..3], &[]), 53);
}

#[test]
fn the_scenarios_of_the_cluster_network_policy_suite_pass() {
    assert_eq!(run("scenarios/cluster", &NAMESPACES, &NODES), 24);
}

/// The nodes are destinations too. Returns how many scenarios there were.
fn run(folder: &str, namespaces: &[&str], nodes: &[&str]) -> usize {
    let mut bed = Bed::start();
    let nodes = Vec::from_iter(
        nodes.iter().enumerate().map(|(index, name)| (format!("node/{name}"), bed.node(index))),
    );
    let serving = |pod| {
        PORTS.into_iter().fold(pod, |pod: Pod, text| {
            let (protocol, port, _) = parse_port(text);
            pod.port(&text.to_lowercase().replace('/', "-"), &protocol.to_string(), port)
        })
    };
    let ids =
        namespaces.iter().flat_map(|namespace| ["a", "b", "c"].map(|name| format!("{namespace}/{name}")));
    let pods: Pods =
        ids.enumerate().map(|(index, id)| (id.clone(), bed.pod_with(&id, index % 2, serving))).collect();
    check(
        &mut bed,
        &pods,
        &nodes,
        &Expectation { ports: PORTS.map(String::from).into(), verdicts: vec![] },
        "the control",
    );

    let scenarios = load(folder, &pods);
    let count = scenarios.len();
    for Scenario { name, steps } in scenarios {
        assert!(steps.iter().any(|step| !step.expect.is_empty()), "{name} expects nothing");
        for step in steps {
            let api = &mut bed.control.api;
            step.delete.iter().for_each(|id| api.delete(&either_policy(id, json!({}))));
            step.label_namespaces.into_iter().for_each(|(name, labels)| api.apply(&namespace(&name, labels)));
            step.label_pods
                .into_iter()
                .for_each(|(id, labels)| api.apply(&pods[&id].1.clone().labels(labels).0));
            step.apply.into_iter().for_each(|(id, spec)| api.apply(&either_policy(&id, spec)));
            step.expect.iter().for_each(|expectation| check(&mut bed, &pods, &nodes, expectation, &name));
        }
        let api = &mut bed.control.api;
        let policies: Vec<_> = api
            .applied()
            .filter(|object| object["kind"].as_str().unwrap().ends_with("Policy"))
            .cloned()
            .collect();
        policies.iter().for_each(|policy| api.delete(policy));
        namespaces.iter().for_each(|name| api.apply(&namespace(name, json!({}))));
        pods.values().for_each(|(_, pod)| api.apply(&pod.0));
    }
    count
}
