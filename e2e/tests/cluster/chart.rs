//! The Helm chart.

use crate::support::{
    await_eq,
    cluster::{API_SERVER_NAME, CHART, Cluster, Install, installed_objects},
    command::count_lines,
    nodes::podfence_files,
    probes::{assert_enforced, assert_no_table_and_all_open},
};

#[test]
fn cleanup_mode_leaves_no_table_until_it_is_turned_off() {
    let mut cluster = Cluster::with(CHART);
    assert_enforced();
    cluster.install(Install::Chart("mode=cleanup"));
    assert_eq!(podfence_files(), "");
    assert_no_table_and_all_open();
    cluster.install(CHART);
    assert_enforced();
}

#[test]
fn helm_uninstall_leaves_no_table_and_no_objects() {
    let mut cluster = Cluster::with(CHART);
    cluster.forget_install();
    assert_enforced();
    assert_eq!(count_lines(&installed_objects(), &["daemonset"]), 1);
    run!("helm uninstall podfence -n podfence --timeout 120s");
    assert_eq!(podfence_files(), "");
    assert_no_table_and_all_open();
    await_eq(60, installed_objects, "");
}

#[test]
fn the_chart_enforces_with_an_api_server_that_goes_by_a_name() {
    let mut cluster = Cluster::with(Install::Absent);
    assert_no_table_and_all_open();
    cluster.install(CHART);
    assert!(run!("kubectl -n podfence get daemonset podfence -o yaml").contains(API_SERVER_NAME));
    assert_enforced();
}
