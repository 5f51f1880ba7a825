//! Selectors that match nothing, as ends in `reach` and `graph`.

use itertools::Itertools;
use serde_json::json;

use crate::{podfence, policy};

const DB: &str = "{kind: Pod, metadata: {namespace: shop, name: db, labels: {app: db}}, spec: {containers: [{ports: [{name: metrics, containerPort: 9187}]}]}}\n";
const PROMETHEUS: &str = "pods with app=prometheus in monitoring";

fn admits() -> String {
    let peer = "{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}, podSelector: {matchLabels: {app: prometheus}}}";
    let rules = format!("ingress: [{{from: [{peer}], ports: [{{port: metrics}}, {{port: 80}}]}}]");
    policy(
        "shop/db",
        &format!("podSelector: {{matchLabels: {{app: db}}}}, policyTypes: [Ingress, Egress], {rules}"),
    )
}

fn admin(subject: &str, egress: &str) -> String {
    format!(
        "---\n{{apiVersion: policy.networking.k8s.io/v1beta1, kind: ClusterNetworkPolicy, metadata: {{name: all}}, \
         spec: {{tier: Admin, priority: 1, subject: {{pods: {{namespaceSelector: {{}}, podSelector: {{matchLabels: {{{subject}}}}}}}}}, egress: [{egress}]}}}}\n"
    )
}

/// The ports of the row with these ends.
fn ports(files: &str, from: &str, to: &str) -> Option<String> {
    let run = podfence("reach -f -", files);
    run.says(0, &[]).out.lines().find_map(|line| {
        let cells = line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect_tuple();
        cells
            .filter(|&(source, destination, _)| (source, destination) == (from, to))
            .map(|cells| cells.2.into())
    })
}

#[test]
fn a_peer_has_the_ports_that_both_ends_allow() {
    let deny = "{action: Deny, to: [{namespaces: {}}], protocols: [{tcp: {destinationPort: {number: 80}}}]}";
    let closed = policy("monitoring/closed", "podSelector: {}, policyTypes: [Egress]");
    let some = policy(
        "monitoring/some",
        "podSelector: {matchLabels: {tier: x}}, policyTypes: [Egress], egress: [{ports: [{port: 80}]}]",
    );
    let by_name = "{action: Deny, from: [{namespaces: {}}], protocols: [{destinationNamedPort: metrics}]}";
    let by_name = admin("app: db", by_name).replace("egress", "ingress");
    for (more, wanted) in [
        (String::new(), Some("TCP/80, TCP/9187")),
        (admin("app: prometheus", deny), Some("TCP/9187")),
        (admin("app: other", deny), Some("TCP/80, TCP/9187")),
        (admin("tier: x", deny), Some("TCP/80, TCP/9187 (partly)")),
        (by_name, Some("TCP/80")),
        (closed.clone(), None),
        (closed + &some, Some("TCP/80 (partly)")),
    ] {
        assert_eq!(
            ports(&format!("{DB}{}{more}", admits()), PROMETHEUS, "shop/Pod/db").as_deref(),
            wanted,
            "{more}"
        );
    }
    // A Deny of a name that the pod lacks closes nothing.
    let unnamed = admin(
        "app: db",
        "{action: Deny, from: [{namespaces: {}}], protocols: [{destinationNamedPort: http}]}",
    );
    let only_tcp = policy("shop/db", "podSelector: {}, ingress: [{ports: [{port: 80}]}]");
    let files = format!(
        "{DB}{}{only_tcp}{}",
        unnamed.replace("egress", "ingress"),
        policy("monitoring/p", "podSelector: {matchLabels: {app: prometheus}}")
    );
    assert_eq!(ports(&files, PROMETHEUS, "shop/Pod/db").as_deref(), Some("TCP/80"));
}

#[test]
fn policies_alone_give_rows_for_pods_names_and_nodes() {
    let db = "pods with app=db in shop";
    assert_eq!(ports(&admits(), PROMETHEUS, db).as_deref(), Some("TCP/80, TCP/metrics"));
    let rule = |peer, port| {
        format!(
            "{{action: Accept, to: [{peer}], protocols: [{{tcp: {{destinationPort: {{number: {port}}}}}}}]}}"
        )
    };
    let rules = [rule("{domainNames: [a.example]}", 443), rule("{nodes: {matchLabels: {role: api}}}", 6443)];
    let files = admits() + &admin("app: db", &rules.join(", "));
    assert_eq!(ports(&files, db, "a.example").as_deref(), Some("TCP/443"));
    assert_eq!(ports(&files, db, "nodes with role=api").as_deref(), Some("TCP/6443"));
    assert_eq!(
        ports(&format!("{DB}{files}"), "shop/Pod/db", "nodes with role=api").as_deref(),
        Some("TCP/6443")
    );

    let pods = |namespace, app| json!({"namespaceSelector": format!("kubernetes.io/metadata.name={namespace}"), "podSelector": format!("app={app}")});
    let row = json!({"from": pods("monitoring", "prometheus"), "to": pods("shop", "db"), "ports": ["TCP/80", "TCP/metrics"]});
    assert_eq!(
        podfence("reach -f - -n shop -o json", &admits()).json(),
        json!({"connections": [], "selectorConnections": [row]})
    );
    podfence("reach -f - -o csv", &admits())
        .says(0, &[&format!("{PROMETHEUS},{db},TCP/80 TCP/metrics,false,false")]);
    let graph = podfence("graph -f - -n shop -o json", &admits()).json();
    assert_eq!(
        graph["nodes"][0],
        json!({"id": format!("Selector/{db}"), "kind": "Selector", "namespace": "shop", "name": db})
    );
    assert_eq!(
        graph["edges"][0]["explanation"],
        json!([
            "egress on TCP/80, TCP/metrics: no policy denies it",
            "ingress on TCP/80, TCP/metrics: allowed by NetworkPolicy shop/db spec.ingress[0].from[0] (standard input:2)",
        ])
    );
}

#[test]
fn a_selector_is_text_in_every_format() {
    let files =
        policy("a/p", "podSelector: {matchExpressions: [{key: app, operator: NotIn, values: [a, b]}]}");
    for (line, shown) in [
        ("reach -o csv", "\"pods with app notin (a, b) in a\","),
        ("graph -o dot", "[label=\"Selector\\npods with app notin (a, b) in a\"]"),
        ("graph -o mermaid", "(\"Selector<br>pods with app notin (a, b) in a\")"),
        ("graph -o html", "\"name\":\"pods with app notin (a, b) in a\""),
    ] {
        podfence(&format!("{line} -f -"), &files).says(0, &[shown]);
    }
    podfence("graph -o mermaid -f -", &admits()).says(0, &["pods with app#61;db in shop"]);
}
