//! The boot unit's installation.

use crate::support::{
    Defer, await_eq,
    cluster::{Cluster, Install, agent_pod, await_rollout},
    nodes::{in_mounts, metric},
    probes::assert_enforced,
};

#[test]
fn a_node_with_a_read_only_etc_and_no_systemd_enforces_and_says_that_boot_is_not_covered() {
    let mut cluster = Cluster::with(Install::Manifests);
    cluster.forget_install();
    await_eq(30, || metric("podfence_boot_covered"), [Some(1); 2]);
    let node = in_mounts(2);
    let _restore = Defer(|| {
        _ = try_run!("{node} mount -o remount,rw none /etc");
        _ = try_run!("{node} mv /etc/systemd.away /etc/systemd");
    });
    run!("{node} mv /etc/systemd /etc/systemd.away");
    run!("{node} mount -o remount,ro none /etc");
    run!("kubectl -n podfence delete pod {}", agent_pod(2));
    await_eq(60, || metric("podfence_ready"), [Some(1); 2]);
    await_rollout();
    assert_enforced();
    assert_eq!(metric("podfence_boot_covered"), [Some(1), Some(0)]);
    for (node, finding) in [(1, "ok   boot"), (2, "boot is not covered: the node has no /etc/systemd/system")]
    {
        let report = run!("kubectl -n podfence exec {} -- podfence doctor", agent_pod(node));
        assert!(report.contains(finding), "{report}");
    }
}
