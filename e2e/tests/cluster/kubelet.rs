//! What reaches a pod from its own node.

use crate::support::{
    Defer, await_eq,
    cluster::{Cluster, Install},
    nodes::{CLIENT, NODES, in_netns, with_port},
    objects::{ready_pods, set_policies},
    probes::*,
};

#[test]
fn readiness_probes_and_any_user_on_the_node_pass_under_deny_all() {
    let _cluster = Cluster::with(Install::Manifests);
    set_policies("default", &[]);
    await_eq(20, || wrong_from_outside(CLIENT, &[HOST_PORT], "open"), NO_ERRORS);
    set_policies("default", &["deny-all"]);
    await_eq(20, || wrong_from_outside(CLIENT, &[HOST_PORT], "dropped"), NO_ERRORS);

    // kubelet probes a pod's first address.
    assert_eq!(NODES.map(|node| server_addresses(node)[0].is_ipv4()), [true, false]);
    let restore_page =
        Defer(|| _ = NODES.map(|node| try_run!("kubectl exec server-{node} -- touch /www/ready")));
    for node in NODES {
        run!("kubectl exec server-{node} -- rm /www/ready");
    }
    await_eq(30, || ready_pods("default", "role=server"), 0);
    drop(restore_page);
    await_eq(30, || ready_pods("default", "role=server"), 2);

    for node in NODES {
        for server in with_port(server_addresses(node), 8080) {
            for user in [0, 65534] {
                assert_eq!(fetch(&format!("{} setpriv --reuid {user} curl", in_netns(node)), server), "open");
            }
        }
    }
}
