use serde_json::json;

use crate::{podfence, policy, shop};

fn cache(rules: &str) -> String {
    policy(
        "shop/cache",
        &format!(
            "podSelector: {{matchLabels: {{app: cache}}}}, policyTypes: [Ingress, Egress], ingress: [{rules}]"
        ),
    )
}

#[test]
fn it_shows_connections_and_not_text() {
    let cart = "from: [{podSelector: {matchExpressions: [{key: app, operator: In, values: [cart]}]}}]";
    shop("diff", &cache(&format!("{{ports: [{{port: redis}}], {cart}}}")))
        .says(0, &["No connection changes."]);
    // Another pod may give that name to another port.
    let by_number = cache(&format!("{{ports: [{{port: 6379}}], {cart}}}"));
    shop("diff -o markdown", &by_number).says(
        1,
        &["No connection between the workloads of the input changes.", "#### Opened for other pods"],
    );
    let pods = |app| json!({"namespaceSelector": "kubernetes.io/metadata.name=shop", "podSelector": format!("app={app}")});
    assert_eq!(
        shop("diff -o json", &by_number).says(1, &[]).json()["closedSelectors"],
        json!([{"direction": "ingress", "from": pods("cart"), "to": pods("cache"), "ports": ["TCP/redis"]}])
    );
    let change = cache("{from: [{ipBlock: {cidr: 203.0.113.0/24}}], ports: [{port: 6379}, {port: 6380}]}");
    let [cart, cache] =
        ["cart", "cache"].map(|name| json!({"namespace": "shop", "kind": "Deployment", "name": name}));
    assert_eq!(
        shop("diff -o json", &change).says(1, &[]).json(),
        json!({
            "opened": [{"from": {"cidrs": ["203.0.113.0/24"]}, "to": cache, "ports": ["TCP/6379-6380"]}],
            "closed": [{"from": cart, "to": cache, "ports": ["TCP/6379"]}],
            "openedSelectors": [],
            "closedSelectors": [],
            "changedFlags": [],
            "unknown": [],
        })
    );
    shop("diff -o markdown", &change).says(1, &["1 connection opened, 1 closed.", "#### Closed\n\n| From | To | Ports |\n|---|---|---|\n| shop/Deployment/cart | shop/Deployment/cache | TCP/6379 |"]);
    shop("diff -n edge", &change).says(0, &[]);
}

#[test]
fn two_sets_of_files_are_compared_whole_or_over_shared_ones() {
    podfence("diff examples/shop examples/shop", "").says(0, &[]);
    podfence("diff examples/shop -", &cache("")).says(1, &["0 connections opened, 13 closed."]);
    podfence("diff -f examples/shop -", &cache("")).says(1, &["0 connections opened, 13 closed."]);
    podfence("diff -f examples/shop/workloads.yaml examples/shop/policies.yaml -", "")
        .says(1, &["+ 0.0.0.0/0, ::/0 -> shop/StatefulSet/db on all", " 0 closed."]);
    podfence("diff", "").says(2, &["nothing to compare"]);
    shop("diff", "").says(2, &["the change has no object"]);
}

#[test]
fn a_change_for_one_pod_or_one_family_shows_though_another_had_the_connection() {
    let open = |index, cidr| {
        policy(
            &format!("shop/p{index}"),
            &format!(
                "podSelector: {{matchLabels: {{apps.kubernetes.io/pod-index: '{index}'}}}}, ingress: [{{from: [{{ipBlock: {{cidr: '{cidr}'}}}}]}}]"
            ),
        )
    };
    let folder = tempfile::tempdir().unwrap();
    let base = folder.path().join("base.yaml");
    std::fs::write(
        &base,
        open(0, "0.0.0.0/0") + &policy("shop/out", "podSelector: {matchLabels: {app: web}}, egress: [{}]"),
    )
    .unwrap();
    for change in [open(1, "0.0.0.0/0"), open(0, "::/0").replace("p0", "six")] {
        shop(&format!("diff -f {}", base.display()), &change)
            .says(1, &["+ shop/Deployment/web -> shop/StatefulSet/db on all (partly)"]);
    }
}

#[test]
fn pods_without_their_deployment_are_compared_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let pod = folder.path().join("pod.yaml");
    std::fs::write(&pod, "{kind: Pod, metadata: {name: p, labels: {pod-template-hash: x}, ownerReferences: [{kind: ReplicaSet, name: d-x, controller: true}]}}").unwrap();
    podfence(
        &format!("diff {} -", pod.display()),
        "{kind: Deployment, metadata: {name: d}, spec: {template: {}}}",
    )
    .says(0, &[]);
}

#[test]
fn many_connections_with_the_same_ports_share_a_line() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("open.yaml");
    let pod = |index| {
        format!(
            "---\n{{kind: Pod, metadata: {{namespace: n{}, name: p{index}, labels: {{app: p{index}}}}}}}\n",
            index / 6
        )
    };
    std::fs::write(&file, String::from_iter((0..24).map(pod))).unwrap();
    let diff = |format: &str, change: &str| {
        podfence(&format!("diff -f {} --with - -o {format}", file.display()), change)
    };
    let one = policy(
        "n0/p",
        "podSelector: {matchLabels: {app: p0}}, ingress: [{from: [{podSelector: {matchLabels: {app: p1}}}]}]",
    );
    diff("text", &one).says(1, &["- all workloads except n0/Pod/p1 -> n0/Pod/p0 on all\n", "23 closed."]);
    assert_eq!(diff("json", &one).json()["closed"].as_array().unwrap().len(), 23);
    let own = "podSelector: {}, ingress: [{from: [{podSelector: {}}]}]";
    let own = String::from_iter((0..4).map(|index| policy(&format!("n{index}/p"), own)));
    diff("text", &own).says(1, &["- all workloads -> all workloads on all\n    but not all workloads in n0 -> all workloads in n0\n", "456 closed."]);
    diff("markdown", &own).says(1, &["| all workloads | all workloads | all |\n| but not all workloads in n0 | all workloads in n0 |  |"]);
    let all = String::from_iter((0..4).map(|index| policy(&format!("n{index}/p"), "podSelector: {}")));
    assert_eq!(
        diff("text", &all).out,
        "- all workloads -> all workloads on all\n- 0.0.0.0/0, ::/0 -> all workloads on all\n0 connections opened, 576 closed.\n"
    );
}

#[test]
fn a_port_name_is_not_hidden_by_a_number_of_its_rule() {
    let rule = "podSelector: {matchLabels: {app: cache}}, ingress: [{from: [podSelector: {matchLabels: {app: cart}}], ports: [port: other, port: 80]}]";
    let out = "podSelector: {matchLabels: {app: cart}}, policyTypes: [Egress], egress: [{ports: [port: 80]}]";
    shop("diff", &(policy("shop/in", rule) + &policy("shop/out", out)))
        .says(1, &["cache on TCP/80", "TCP/other (ingress)"]);
}
