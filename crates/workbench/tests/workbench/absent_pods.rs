//! `diff` for pods that the input does not have.

use fixtures::random::{NAMESPACES, World, flows};
use podfence_workbench::{
    addressing::Addressing,
    diff::{Diff, SelectorChange, diff},
    inventory::Inventory,
    matrix::Matrix,
    pod_classes::PodClasses,
};
use policy::Direction;
use serde_json::{Value, json};

use crate::support::{inventory, inventory_of, model, objects};

fn with_diff<T>(sides: [Inventory; 2], namespace: Option<&str>, work: impl FnOnce(&Diff<'_>) -> T) -> T {
    let addressing = Addressing::new(&sides.each_ref(), &[], None);
    let classes = sides.each_ref().map(|inventory| PodClasses::new(inventory, &addressing));
    let matrices = classes.each_ref().map(Matrix::new);
    work(&diff(matrices.each_ref(), namespace))
}

fn lines_in(namespace: Option<&str>, before: &str, after: &str) -> Vec<String> {
    with_diff([before, after].map(inventory_of), namespace, |diff| {
        let line = |sign, change: &SelectorChange<'_>| format!("{sign} {}", change.describe().join(" | "));
        let opened = diff.opened_selectors.iter().map(|change| line('+', change));
        opened.chain(diff.closed_selectors.iter().map(|change| line('-', change))).collect()
    })
}

fn lines(before: &str, after: &str) -> Vec<String> {
    lines_in(None, before, after)
}

fn policy(rules: &str) -> String {
    format!(
        "---\n{{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {{name: db, namespace: shop}}, \
         spec: {{podSelector: {{matchLabels: {{app: db}}}}, ingress: [{rules}]}}}}\n"
    )
}

fn admin(rules: &str) -> String {
    format!(
        "---\n{{apiVersion: policy.networking.k8s.io/v1beta1, kind: ClusterNetworkPolicy, metadata: {{name: all}}, \
         spec: {{tier: Admin, priority: 1, subject: {{namespaces: {{}}}}, egress: [{rules}]}}}}\n"
    )
}

/// With a Namespace for each name, and no pod.
fn without_pods(mut objects: Vec<Value>) -> Vec<Value> {
    for name in NAMESPACES {
        if !objects.iter().any(|object| object["kind"] == "Namespace" && object["metadata"]["name"] == name) {
            objects.push(fixtures::namespace(name, json!({})));
        }
    }
    objects.retain(|object| object["kind"] != "Pod");
    objects
}

#[test]
fn every_verdict_that_changes_for_an_added_pod_is_listed() {
    let (mut changes, mut same, flows) = (0, 0, flows());
    for seed in 0..100 {
        let mut world = World::new(seed);
        let before = without_pods(objects(&world, seed));
        world.step();
        let sides = [before, without_pods(objects(&world, seed))];
        with_diff(sides.each_ref().map(|objects| inventory(objects)), None, |diff| {
            same += usize::from(diff.is_empty());
            assert!(
                diff.opened_selectors.iter().chain(&diff.closed_selectors).all(|each| !each.is_uncertain)
            );
            let pods = World::new(seed + 1000).objects.into_values();
            let pods = Vec::from_iter(pods.filter(|object| object["kind"] == "Pod"));
            let clusters = sides.each_ref().map(|objects| model(&[&objects[..], &pods].concat(), &[]));
            for flow in flows.iter().filter(|flow| flow.source != flow.destination) {
                let [was, is] = clusters.each_ref().map(|cluster| cluster.evaluate(flow));
                for direction in
                    Direction::ALL.into_iter().filter(|end| was[*end].passes() != is[*end].passes())
                {
                    let pod = clusters[0].holder(direction.pick(flow.source, flow.destination)).unwrap();
                    let listed =
                        if is[direction].passes() { &diff.opened_selectors } else { &diff.closed_selectors };
                    let is_about = |change: &SelectorChange<'_>| {
                        let mut labels =
                            clusters.iter().map(|each| &each.namespaces[&pod.id.namespace].labels);
                        change.direction == direction
                            && labels.any(|labels| change.subject.matches(labels, &pod.labels))
                            && (change.ports.contains(flow.port) || !change.named_ports.is_empty())
                    };
                    assert!(listed.iter().any(is_about), "seed {seed}: {direction} of {flow:?}");
                    changes += 1;
                }
            }
        });
    }
    assert!(changes > 500 && same > 15, "{changes} {same}");
}

#[test]
fn rules_that_are_only_reordered_or_split_change_nothing() {
    let each = |list: &Value| match list.as_array() {
        Some(items) if !items.is_empty() => Vec::from_iter(items.iter().map(|item| json!([item]))),
        _ => vec![list.clone()],
    };
    let mut rewritten = 0;
    for seed in 0..50 {
        let before = objects(&World::new(seed), seed);
        let mut after = before.clone();
        for object in after.iter_mut().filter(|object| object["kind"] == "NetworkPolicy") {
            object["metadata"]["name"] =
                format!("new-{}", object["metadata"]["name"].as_str().unwrap()).into();
            for (direction, peers) in [("ingress", "from"), ("egress", "to")] {
                let Some(rules) = object["spec"][direction].as_array_mut() else { continue };
                for rule in std::mem::take(rules).iter().rev() {
                    for (peer, port) in itertools::iproduct!(each(&rule[peers]), each(&rule["ports"])) {
                        rules.push(json!({peers: peer, "ports": port}));
                        rewritten += 1;
                    }
                }
            }
        }
        with_diff([&before, &after].map(|objects| inventory(objects)), None, |diff| {
            assert!(diff.is_empty(), "seed {seed}: {:?} {:?}", diff.opened_selectors, diff.closed_selectors);
        });
    }
    assert!(rewritten > 300, "{rewritten}");
}

#[test]
fn other_spellings_of_the_same_peers_change_nothing() {
    let pods = |operator: &str| {
        format!("{{podSelector: {{matchExpressions: [{{key: app, operator: {operator}}}]}}}}")
    };
    let block = |cidr: &str| format!("{{ipBlock: {{cidr: '{cidr}'}}}}");
    for (before, after) in [
        (vec![pods("In, values: [a, b]")], vec![pods("In, values: [a]"), pods("In, values: [b]")]),
        (vec!["{podSelector: {}}".into()], vec![pods("Exists"), pods("DoesNotExist")]),
        (vec![pods("Exists")], vec![pods("Exists"), pods("In, values: [a]")]),
        (vec![block("10.0.0.0/8")], vec![block("10.0.0.0/9"), block("10.128.0.0/9")]),
        (vec![], vec![block("0.0.0.0/0"), block("::/0")]),
    ] {
        let from = |peers: &[String]| policy(&format!("{{from: [{}]}}", peers.join(", ")));
        assert_eq!(lines(&from(&before), &from(&after)), [""; 0], "{after:?}");
        assert_ne!(lines(&from(&before), &policy("")), [""; 0]);
    }
    let [one, other] = ["a", "b"]
        .map(|team| format!("{{action: Deny, to: [{{namespaces: {{matchLabels: {{{team}: x}}}}}}]}}"));
    assert_eq!(lines(&admin(&format!("{one}, {other}")), &admin(&format!("{other}, {one}"))), [""; 0]);
}

#[test]
fn a_change_names_its_selectors_and_only_the_ports_that_differ() {
    let from = |labels: &str, ports: &str| {
        policy(&format!("{{from: [{{podSelector: {{matchLabels: {{{labels}}}}}}}], ports: [{ports}]}}"))
    };
    let ends = "pods with app=web in shop | pods with app=db in shop";
    let web = from("app: web", "{port: 80}");
    assert_eq!(
        lines(&web, &from("app: web", "{port: 80, endPort: 81}")),
        [format!("+ {ends} | TCP/81 (ingress)")]
    );
    assert_eq!(
        lines(&web, &from("app: web", "{port: http}")),
        [format!("+ {ends} | TCP/http (ingress)"), format!("- {ends} | TCP/80 (ingress)")]
    );
    assert_eq!(lines("", &policy("")), ["- any peer | pods with app=db in shop | all (ingress)"]);
    assert_eq!(lines("", &policy("{}")), [""; 0]);
    assert_eq!(lines_in(Some("shop"), &policy(""), &web).len(), 1);
    assert_eq!(lines_in(Some("other"), &policy(""), &web), [""; 0]);

    // Both selectors match the one pod that there is, so no connection of the input changes.
    let pod = |name: &str, labels: &str| {
        format!(
            "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, namespace: shop, labels: {{{labels}}}}}}}\n"
        )
    };
    let pods = pod("db", "app: db") + &pod("web", "app: web, tier: front");
    let narrow = from("app: web, tier: front", "{port: 80}");
    assert_eq!(lines(&(narrow + &pods), &(web.clone() + &pods)), [format!("+ {ends} | TCP/80 (ingress)")]);
    let anywhere = policy("{from: [{namespaceSelector: {}}]}");
    assert_eq!(
        lines(&(policy("") + &pods), &(anywhere + &pods)),
        ["+ all pods in any namespace | pods with app=db in shop | all (ingress)"]
    );
    let halves = |between: &str| {
        policy(&format!(
            "{{from: [{{ipBlock: {{cidr: 0.0.0.0/1}}}}{between}{{ipBlock: {{cidr: 128.0.0.0/1}}}}]}}"
        )) + &pods
    };
    assert!(with_diff(
        [halves(", "), halves("]}, {from: [")].map(|text| inventory_of(&text)),
        None,
        |diff| diff.is_empty()
    ));
    // What the connections show is not said twice.
    assert_eq!(lines(&(policy("") + &pods), &(web + &pods)), [""; 0]);
}

#[test]
fn the_order_of_rules_and_the_labels_of_a_namespace_count() {
    let (accept, deny) = (
        "{action: Accept, to: [{domainNames: [a.example]}]}",
        "{action: Deny, to: [{networks: [0.0.0.0/0]}]}",
    );
    assert_eq!(
        lines(&admin(&format!("{accept}, {deny}")), &admin(&format!("{deny}, {accept}"))),
        [
            "- all pods in any namespace | 0.0.0.0/0 | all (egress)",
            "- all pods in any namespace | a.example | all (egress)"
        ]
    );
    let with = |team: &str| {
        policy("{from: [{namespaceSelector: {matchLabels: {team: ops}}}]}")
            + &format!(
                "---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: guests, labels: {{team: {team}}}}}}}"
            )
    };
    assert_eq!(
        lines(&with("a"), &with("ops")),
        ["+ all pods in namespaces with team=ops | pods with app=db in shop | all (ingress)"]
    );
    assert_eq!(lines(&with("a"), &with("b")), [""; 0]);
    let absent = policy("{from: [{namespaceSelector: {matchLabels: {team: ops}}}]}");
    assert_eq!(lines(&absent, &with("ops")), lines(&with("a"), &with("ops")));
    assert_eq!(lines(&with("ops"), &absent), lines(&with("ops"), &with("a")));
    assert_eq!(
        lines(&admin(deny), &admin(&format!("{accept}, {deny}"))),
        ["+ all pods in any namespace | a.example | all (egress)"]
    );
}

/// No pod has nine labels with different values out of eight, but a search takes long to show it.
#[test]
fn a_search_that_meets_its_limit_counts_as_a_change() {
    let peer = |requirements: String| format!("{{podSelector: {{matchExpressions: [{requirements}]}}}}");
    let mut peers = Vec::new();
    for one in 0..9 {
        peers.push(peer(format!(
            "{{key: k{one}, operator: NotIn, values: [v0, v1, v2, v3, v4, v5, v6, v7]}}"
        )));
        for (other, value) in itertools::iproduct!(0..one, 0..8) {
            let both = [one, other].map(|key| format!("{{key: k{key}, operator: In, values: [v{value}]}}"));
            peers.push(peer(both.join(", ")));
        }
    }
    let from = |peers: &[String]| policy(&format!("{{from: [{}]}}", peers.join(", ")));
    let before = from(&peers);
    peers.push("{podSelector: {}}".into());
    assert_eq!(
        lines(&before, &from(&peers)),
        ["+ all pods in shop | pods with app=db in shop | all (ingress, not ruled out)"]
    );
}
