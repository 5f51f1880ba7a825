//! Large tables, policies past a limit, and a kernel that refuses.
//!
//! Seccomp gives an agent the answers of a user namespace, or of a kernel that is short of memory.

use std::{fs, net::Ipv4Addr};

use compiler::Settings;
use fixtures::policy;
use netns::{Host, Service::Udp};
use nix::libc;
use podfence_e2e::{Agent, Bed, ROUTED, Traffic, crd, eventually};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use serde_json::{Value, json};

use crate::support::*;

const FAULTY: &str = "podfence_faulty_policies";

/// Starts the routed node's agent, for which a system call fails if one of its arguments compares so.
fn start_failing(
    bed: &mut Bed,
    call: i64,
    (argument, comparison, value): (u8, SeccompCmpOp, i32),
    errno: i32,
) {
    let condition =
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value as u64).unwrap();
    let rules = [(call, vec![SeccompRule::new(vec![condition]).unwrap()])];
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(
        rules.into(),
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        architecture,
    );
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    // The filter goes to a child of this thread, and the child ends when the thread does.
    let (netns, args, (sender, started)) =
        (bed.node(ROUTED).netns, bed.agent_args(ROUTED), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        seccompiler::apply_filter(&program).unwrap();
        sender.send(Agent::start(&netns, args)).unwrap();
        std::thread::sleep(std::time::Duration::from_secs(3600));
    });
    bed.machines[ROUTED].agent = Some(started.recv().unwrap());
}

/// One rule for every other UDP port from `first`, so that none merge.
fn many_ports(first: u16, count: u16) -> Value {
    json!({"ports": Vec::from_iter((0..count).map(|index| json!({"protocol": "UDP", "port": first + 2 * index})))})
}

/// No port tells such rules apart, so they stay in one chain.
fn ports_from(first: u16) -> Value {
    json!({"ports": [{"protocol": "UDP", "port": first, "endPort": 65535}]})
}

/// Blocks that hold no host of the bed, and that do not merge.
fn many_blocks(first: u32, count: u32) -> Value {
    let block = |index: u32| json!({"ipBlock": {"cidr": format!("{}/32", Ipv4Addr::from_bits(0x0b00_0000 + 2 * index))}});
    json!({"from": Vec::from_iter((first..first + count).map(block))})
}

/// More rules than the send buffer can hold, at 300 bytes or more each.
fn rules_past_the_send_buffer() -> u16 {
    let most: usize = fs::read_to_string("/proc/sys/net/core/wmem_max")
        .map_or(212_992, |text| fixtures::parse(text.trim()));
    u16::try_from((2 * most / 200).clamp(8_000, 30_000)).unwrap()
}

fn two_tenants(bed: &mut Bed) -> [Host; 3] {
    let hosts = [bed.pod("a/pod", ROUTED), bed.pod("b/pod", ROUTED), bed.outside.clone()];
    for port in [80, 81, 1000] {
        bed.expect(&probes(&[(&hosts[2], &hosts[0], Udp(port)), (&hosts[2], &hosts[1], Udp(port))]), &[]);
    }
    hosts
}

/// The first pod has port 80 open.
fn with_an_unforced_send_buffer() -> (Bed, [Host; 3]) {
    let mut bed = Bed::without_agents();
    let hosts = two_tenants(&mut bed);
    start_failing(&mut bed, libc::SYS_setsockopt, (2, SeccompCmpOp::Eq, libc::SO_SNDBUFFORCE), libc::EPERM);
    bed.apply(&[ingress("a/pod", json!([udp(80)]))]);
    (bed, hosts)
}

fn fault(bed: &Bed) -> String {
    bed.agent(ROUTED).status()["faultyPolicies"].to_string()
}

#[test]
fn a_table_of_many_megabytes_loads_and_changes_without_a_gap_where_the_send_buffer_cannot_be_forced() {
    let (mut bed, [pod, _other, outside]) = with_an_unforced_send_buffer();
    let count = rules_past_the_send_buffer();
    let traffic = Traffic::start(&[(&outside, &pod, 80)], &[(&outside, &pod, 81)], STEADY);
    for first in [1000, 1001] {
        // The allowed port comes last, so it is in the last of the parts.
        bed.apply(&[ingress(
            "a/pod",
            json!([many_ports(first, count), many_blocks(first.into(), 20_000), udp(80)]),
        )]);
    }
    traffic.expect_clean("large changes");
    bed.expect(&probes(&[(&outside, &pod, Udp(1001))]), &probes(&[(&outside, &pod, Udp(1000))]));
    assert_eq!(bed.agent(ROUTED).metric("podfence_commit_failures_total"), 0.0);
}

#[test]
fn rules_that_no_port_tells_apart_change_without_a_gap() {
    let (mut bed, [pod, _other, outside]) = with_an_unforced_send_buffer();
    let traffic = Traffic::start(&[(&outside, &pod, 80)], &[(&outside, &pod, 81)], STEADY);
    for first in [1000, 1001] {
        bed.apply(&[ingress("a/pod", (first..first + 3_000).map(ports_from).chain([udp(80)]).collect())]);
    }
    traffic.expect_clean("a long chain");
    bed.expect(&probes(&[(&outside, &pod, Udp(1001))]), &probes(&[(&outside, &pod, Udp(1000))]));
}

/// The order of a cluster-wide policy's rules matters, so those with no port are one chain.
#[test]
fn a_long_chain_that_cannot_be_divided_changes_without_a_gap_where_the_send_buffer_cannot_be_forced() {
    let (mut bed, [pod, other, _outside]) = with_an_unforced_send_buffer();
    bed.control.api.set_crd(Some(crd::minimal()));
    let admin = |first: u16| {
        let rule = |action, port| acts(action, "from", json!({"namespaces": {}}), port);
        let other = json!({"action": "Deny", "from": [pods(&format!("other{first}"))]});
        let others = std::iter::repeat_n(other, usize::from(rules_past_the_send_buffer().min(20_000) / 2));
        tiered("Admin", "admin", "pod", &Vec::from_iter(others.chain([rule("Accept", 81), rule("Deny", 80)])))
    };
    bed.expect(&probes(&[(&other, &pod, Udp(80))]), &probes(&[(&other, &pod, Udp(81))]));
    bed.apply(&[admin(1000)]);
    let traffic = Traffic::start(&[(&other, &pod, 81)], &[(&other, &pod, 80)], STEADY);
    bed.apply(&[admin(1001)]);
    traffic.expect_clean("a long chain");
    assert_eq!(bed.agent(ROUTED).metric("podfence_commit_failures_total"), 0.0);
}

#[test]
fn liveness_answers_while_a_long_commit_runs() {
    let mut bed = Bed::without_agents();
    let _pod = bed.pod("a/pod", ROUTED);
    bed.apply(&[ingress("a/pod", json!([many_ports(1000, 30_000)]))]);
    let netns = bed.node(ROUTED).netns;
    let mut nftables = netns.enter(|| Ok(netlink::Nftables::open())).unwrap().unwrap();
    // The lock holds the commit off until nothing else is awaited.
    let lock = netns.enter(|| Ok(netlink::Lock::try_acquire(&nftables))).unwrap().unwrap().unwrap();
    bed.start_agent(ROUTED);
    let agent = bed.agent(ROUTED);
    eventually(|| match agent.get(20244, "/readyz") {
        Ok((_, body)) if body.lines().count() == 2 => Ok(()),
        other => Err(format!("{other:?}")),
    });
    drop(lock);
    // The table is there from the first batch on, and readiness waits for the last.
    eventually(|| nftables.exists(compiler::TABLE).unwrap().then_some(()).ok_or("no table"));
    assert_eq!(agent.get(20244, "/healthz").unwrap().0, 200);
    assert_eq!(agent.get(20244, "/readyz").unwrap(), (503, "waiting for the table's commit\n".into()));
    agent.await_ready();
}

#[test]
fn a_policy_that_the_kernel_refuses_allows_nothing_while_all_else_proceeds() {
    let mut bed = Bed::without_agents();
    let [pod, other, outside] = two_tenants(&mut bed);
    let small = policy("a/small", json!({"podSelector": {}, "ingress": [udp(80)]}));
    let wide = (1000..1500).map(ports_from).collect();
    bed.apply(&[small, ingress("a/pod", wide), ingress("b/pod", json!([udp(80)]))]);
    start_failing(&mut bed, libc::SYS_sendto, (2, SeccompCmpOp::Gt, 20_000), libc::ENOMEM);
    bed.agent(ROUTED).await_ready();
    let refused = probes(&[(&outside, &pod, Udp(1000))]);
    bed.expect(&probes(&[(&outside, &pod, Udp(80)), (&outside, &other, Udp(80))]), &refused);
    assert!(
        fault(&bed).contains(r#""the kernel refused to write the rules of chain"#)
            && fault(&bed).contains("a/pod-ingress")
    );
    bed.agent(ROUTED).await_metric(FAULTY, 1.0);

    // It is tried again from time to time, and that disturbs nothing.
    let traffic = Traffic::start(&[(&outside, &pod, 80)], &[(&outside, &pod, 81)], STEADY);
    let failures = "podfence_commit_failures_total";
    bed.agent(ROUTED).await_at_least(failures, bed.agent(ROUTED).metric(failures) + 1.0);
    bed.control.api.apply(&ingress("b/pod", json!([udp(81)])));
    bed.await_verdicts(&probes(&[(&outside, &other, Udp(81))]), &probes(&[(&outside, &other, Udp(80))]));
    bed.apply(&[ingress("a/pod", json!([many_ports(1000, 5)]))]);
    bed.expect(&refused, &[]);
    bed.agent(ROUTED).await_metric(FAULTY, 0.0);
    traffic.expect_clean("the other policy of the pod");
    assert!(!bed.agent(ROUTED).process.log().contains("not ready"));

    // The control: without its Node and its pods the agent does log that.
    bed.control.api.empty();
    bed.agent(ROUTED).process.await_log("not ready");
}

#[test]
fn the_largest_policies_that_the_api_accepts_harm_no_other_tenant() {
    let mut bed = Bed::without_agents();
    let [pod, other, outside] = two_tenants(&mut bed);
    bed.restart_with(Settings::default());
    bed.apply(&[deny_all("a"), ingress("b/pod", json!([udp(80)]))]);
    let traffic =
        Traffic::start(&[(&outside, &other, 80)], &[(&outside, &other, 81), (&outside, &pod, 81)], STEADY);
    let opened = probes(&[(&outside, &pod, Udp(1000))]);

    let peer = |index: u32| json!({"podSelector": {"matchLabels": {"k": index.to_string()}}});
    let mut per_peer = many_ports(1000, 30_000);
    per_peer["from"] = json!([peer(0), {"ipBlock": {"cidr": "0.0.0.0/0"}}]);
    let own_sets = (0..30_000).map(|index| json!({"from": [peer(index)]}));
    for (rules, unit) in [
        (vec![per_peer], "50000 rules"),
        (own_sets.take(20_000).collect(), "5000 sets"),
        (vec![json!({"from": Vec::from_iter((0..40_000).map(peer))})], "10000 peer selectors"),
    ] {
        bed.apply(&[ingress("a/pod", [vec![udp(1000)], rules].concat().into())]);
        eventually(|| Some(fault(&bed)).filter(|fault| fault.contains(unit)).ok_or(unit));
        bed.expect(&[], &opened);
    }
    bed.agent(ROUTED)
        .process
        .await_log("a/pod-ingress allows nothing: with it, its namespace would need more than");

    // One of nearly that size which fits is enforced.
    bed.apply(&[ingress("a/pod", json!([udp(1000), many_blocks(0, 50_000)]))]);
    bed.expect(&opened, &[]);
    bed.agent(ROUTED).await_metric(FAULTY, 0.0);
    traffic.expect_clean("the other tenant");
    let resident = bed.agent(ROUTED).metric("process_resident_memory_bytes");
    assert!(resident < 400e6, "{resident} bytes");
}
