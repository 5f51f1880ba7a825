//! The chart's alerts and dashboard.

use std::fs;

use podfence_e2e::within;

use crate::support::{
    await_eq,
    cluster::{CHART, Cluster},
    command::json,
    datagrams::drain_receivers,
    objects::{items, set_policies, text},
    probes::{Expect, NO_ERRORS, server_pods, wrong_verdicts},
    prometheus::Prometheus,
};

#[test]
fn the_alerts_pass_their_tests() {
    run!("promtool check rules manifests/chart/files/alerts.yaml");
    run!("promtool test rules manifests/alerts.test.yaml");
}

#[test]
fn each_query_of_the_dashboard_returns_data() {
    let _cluster = Cluster::with(CHART);
    let prometheus = Prometheus::start("dashboard");
    await_eq(60, || prometheus.query("podfence_enforcing"), ["node-1=1", "node-2=1"]);
    // The panels need commits, and packets that are audited, allowed and denied.
    set_policies("open", &["deny-ingress"]);
    run!("kubectl -n open annotate networkpolicy deny-ingress podfence/audit=true");
    run!("podfence wait");
    drain_receivers();
    assert_eq!(wrong_verdicts(Expect::Enforced, server_pods), NO_ERRORS);

    let dashboard = fs::read_to_string("manifests/chart/files/dashboard.json").unwrap();
    let dashboard =
        json(&dashboard.replace("$node", ".*").replace("$__rate_interval", "2m").replace("$__range", "2m"));
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let mut queries: Vec<_> = targets.map(|target| text(&target["expr"])).collect();
    assert!(queries.len() > 10);
    queries.push(r#"sum(podfence_denied_packets_total{pod_namespace="default"}) > 0"#);
    queries.push(r#"sum(podfence_rule_connections_total{policy="servers-admit-friends"}) > 0"#);
    for query in queries {
        within(20, || {
            let series = prometheus.query(query);
            let has_data = !series.is_empty() && !series.iter().any(|it| it.ends_with("NaN"));
            has_data.then_some(()).ok_or(format!("{query} gives {series:?}"))
        });
    }
}
