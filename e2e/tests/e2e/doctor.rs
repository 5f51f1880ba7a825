//! Each check of `podfence doctor` is seen to pass and to fire, and what fails keeps an agent
//! from being ready.

use std::{
    collections::BTreeMap,
    os::{fd::AsRawFd, unix::net::UnixListener},
    process::Command,
    thread,
};

use netns::Netns;
use nix::{
    libc,
    sys::socket::{Shutdown, shutdown},
};
use podfence_e2e::{Agent, BRIDGED, Bed, ROUTED, nft, podfence, tool};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use serde_json::{Value, json};

use crate::support::deny_all;

/// Runs podfence after a shell command, in a mount namespace of its own.
fn after(netns: &Netns, setup: &str) -> Command {
    let mut command = netns.command(tool("unshare"));
    command.args(["--mount", "sh", "-ec", &format!("{setup}\nexec $wrapper \"$@\""), "sh"]).arg(podfence());
    command
}

/// The checks that warn or fail, each as its status, message and remedy.
fn findings(netns: &Netns, setup: &str, args: &[String]) -> BTreeMap<String, String> {
    let output = after(netns, setup).args(["doctor", "-o", "json"]).args(args).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let checks = report["checks"].as_array().unwrap();
    assert_eq!(checks.len(), 13);
    assert_eq!(output.status.success(), checks.iter().all(|check| check["status"] != "fail"));
    let text = |check: &Value, field: &str| check[field].as_str().unwrap().to_owned();
    (checks.iter().filter(|check| check["status"] == "warn" || check["status"] == "fail"))
        .inspect(|check| assert!(!text(check, "remedy").is_empty()))
        .map(|check| {
            (
                text(check, "id"),
                format!("{}: {}; {}", text(check, "status"), text(check, "message"), text(check, "remedy")),
            )
        })
        .collect()
}

#[track_caller]
fn expect_only(findings: &BTreeMap<String, String>, id: &str, status: &str, cause: &str) {
    let fits = |found: &String| found.starts_with(status) && found.contains(cause);
    assert!(
        findings.len() == 1 && findings.get(id).is_some_and(fits),
        "{id} should {status} with {cause:?}: {findings:?}"
    );
}

#[track_caller]
fn expect_failure(netns: &Netns, setup: &str, args: &[String], id: &str, cause: &str) {
    expect_only(&findings(netns, setup, args), id, "fail", cause);
    Agent::spawn(netns, after(netns, setup).arg("agent").args(args)).await_unready(cause);
}

/// The shell command after which the kernel seems to be of this release.
fn release(name: &str) -> String {
    format!("mount -t tmpfs none /proc/sys/kernel; echo {name} >/proc/sys/kernel/osrelease")
}

#[test]
fn an_agent_that_does_not_answer_fails_and_one_that_has_ended_does_not() {
    let (netns, folder) = (Netns::new().unwrap(), tempfile::tempdir().unwrap());
    let path = folder.path().to_str().unwrap();
    let args =
        ["--node-name=n", "--pod-cidrs=10.244.0.0/24", "-f", path, "--run-dir", path].map(String::from);
    let inode = netns.command(tool("stat")).args(["-Lc", "%i", "/proc/self/ns/net"]).output().unwrap().stdout;
    let name = format!("agent-{}.sock", String::from_utf8(inode).unwrap().trim());
    let silent = UnixListener::bind(folder.path().join(name)).unwrap();
    expect_only(&findings(&netns, "", &args), "agent", "fail", "did not answer");
    // A child that another test is starting may hold a copy, which a shutdown ends too.
    shutdown(silent.as_raw_fd(), Shutdown::Both).unwrap();
    assert_eq!(findings(&netns, "", &args), BTreeMap::new());
}

#[test]
fn a_kernel_that_is_too_old_fails_with_its_remedy() {
    let (netns, folder) = (Netns::new().unwrap(), tempfile::tempdir().unwrap());
    let args = ["--node-name=n", "--pod-cidrs=10.244.0.0/24", "-f", folder.path().to_str().unwrap()]
        .map(String::from);
    for (name, remedy) in [("5.6.19-1-generic", "upgrade"), ("4.19.128-microsoft-standard", "in Windows")] {
        let cause = format!("Linux {name} is too old: 5.7 or later is needed; {remedy}");
        expect_failure(&netns, &release(name), &args, "kernel", &cause);
    }
    for name in ["5.7.0", "5.10.0-33-arm64", "10.0-rc1", "4.18.0-553.el8_10.x86_64", "unknown"] {
        assert_eq!(findings(&netns, &release(name), &args), BTreeMap::new(), "{name}");
    }
}

#[test]
fn a_healthy_node_has_no_finding_is_not_changed_and_gives_a_bundle() {
    let mut bed = Bed::without_agents();
    let (netns, _pod) = (bed.node(BRIDGED).netns, bed.pod("a/pod", BRIDGED));
    assert_eq!(findings(&netns, "", &bed.agent_args(BRIDGED)), BTreeMap::new());
    assert_eq!(nft(&netns, &["list", "ruleset"], ""), "");
    assert!(!netns.bridge_netfilter(netns::BRIDGE).unwrap());

    bed.restart_with(Default::default());
    bed.apply(&[deny_all("a")]);
    let args = bed.agent_args(BRIDGED);
    let bundle = bed.agent(BRIDGED).run(&["doctor", "--bundle", &args[0], &args[1]]).unwrap();
    for part in [
        "ok   kernel",
        "Linux version",
        "--node-name=bridged",
        "on bridged: enforcing",
        "podfence_commits_total",
        "10.244.1.0/24 dev \"cni0\"",
        "a/deny-all allows nothing",
    ] {
        assert!(bundle.contains(part), "{part} in {bundle}");
    }

    let _uncached = bed.pod("a/uncached", BRIDGED);
    bed.sync();
    let report = bed.agent(BRIDGED).run(&["doctor", &args[0], &args[1]]).unwrap();
    assert!(
        report.lines().any(|line| line.starts_with("WARN agent") && line.contains("no CNI result")),
        "{report}"
    );
    let waiting = Agent::start(&netns, &args);
    waiting.process.await_log("another agent holds the lock");
    assert!(waiting.run(&["doctor", &args[0], &args[1]]).unwrap_err().ends_with("see agent\n"));
}

#[test]
fn a_missing_capability_or_kernel_feature_fails_and_is_named() {
    let mut bed = Bed::without_agents();
    let _pods = [bed.sandbox(BRIDGED), bed.sandbox(ROUTED)];
    let (netns, args) = (bed.node(BRIDGED).netns, bed.agent_args(BRIDGED));
    let powerless = "wrapper='setpriv --inh-caps=-all --pdeathsig=keep --bounding-set=-all'";
    expect_failure(&netns, powerless, &args, "capabilities", "NET_ADMIN");

    let no_br_netfilter = "mount -t tmpfs none /proc/sys/net/bridge";
    expect_failure(
        &netns,
        no_br_netfilter,
        &args,
        "bridge-netfilter",
        "br_netfilter module is not loaded; run `modprobe br_netfilter`",
    );
    assert_eq!(findings(&bed.node(ROUTED).netns, no_br_netfilter, &bed.agent_args(ROUTED)), BTreeMap::new());

    // The filter gives this thread's children the answer of a kernel without nfnetlink.
    let without_nfnetlink = || {
        let is = |index, value: i32| {
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value as u64).unwrap()
        };
        let rules = [(
            libc::SYS_socket,
            vec![SeccompRule::new(vec![is(0, libc::AF_NETLINK), is(2, libc::NETLINK_NETFILTER)]).unwrap()],
        )];
        let refusal = SeccompAction::Errno(libc::EPROTONOSUPPORT as u32);
        let filter = SeccompFilter::new(
            rules.into(),
            SeccompAction::Allow,
            refusal,
            std::env::consts::ARCH.try_into().unwrap(),
        );
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        expect_failure(
            &netns,
            "",
            &args,
            "kernel",
            "nfnetlink module) cannot be opened: Protocol not supported (os error 93); install",
        );
        let wsl = release("6.6.87.2-microsoft-standard-WSL2");
        expect_failure(&netns, &wsl, &args, "kernel", "; in Windows run `wsl --update`");
    };
    thread::scope(|scope| scope.spawn(without_nfnetlink).join().unwrap());
}

#[test]
fn ipvs_without_conntrack_fails() {
    let bed = Bed::without_agents();
    let (netns, args) = (bed.node(ROUTED).netns, bed.agent_args(ROUTED));
    // The kernel need not have IPVS: a file stands in for its sysctl.
    let sysctl = |value: u8| {
        format!("cd /proc/sys/net; mount -t tmpfs none ipv4; mkdir ipv4/vs; echo {value} >ipv4/vs/conntrack")
    };
    assert_eq!(findings(&netns, &sysctl(0), &args), BTreeMap::new());
    netns.add_bridge("kube-ipvs0").unwrap();
    assert_eq!(findings(&netns, &sysctl(1), &args), BTreeMap::new());
    expect_failure(&netns, &sysctl(0), &args, "ipvs", "net.ipv4.vs.conntrack is 0");
}

#[test]
fn the_api_server_its_rights_the_ranges_and_the_ports_are_checked() {
    let mut bed = Bed::without_agents();
    let mut bare = fixtures::node(BRIDGED);
    bed.control.api.delete(&bare);
    bare["spec"] = json!({});
    bed.control.api.apply(&bare);
    for (user, flags, id, status, cause) in [
        ("expired", "--node-name=routed", "api", "fail", "HTTP 401"),
        ("podfence", "--node-name=routed --api-server=192.168.99.1:1", "api", "fail", "Connection refused"),
        ("podfence", "--node-name=misspelt", "api", "fail", "no Node"),
        (
            "lister",
            "--node-name=routed",
            "rbac",
            "fail",
            "watch namespaces, watch nodes, watch pods, watch networkpolicies, watch clusternetworkpolicies",
        ),
        ("podfence", "--node-name=routed --label-node", "rbac", "warn", "patch nodes"),
        (
            "podfence",
            "--node-name=routed --trusted-cidrs=10.0.0.0/8",
            "pod-ranges",
            "warn",
            "--trusted-cidrs overlaps",
        ),
        ("podfence", "--node-name=bridged", "pod-ranges", "warn", "no podCIDRs"),
        ("podfence", "--node-name=routed --pod-cidrs=192.168.0.0/16", "pod-ranges", "warn", "default route"),
        (
            "podfence",
            "--node-name=routed --service-node-port-range=20245-30000",
            "ports",
            "warn",
            "take --metrics-port 20245:",
        ),
    ] {
        let args = format!("--kubeconfig={} {flags}", bed.kubeconfig(user).display());
        let args: Vec<_> = args.split(' ').map(String::from).collect();
        expect_only(&findings(&bed.node(ROUTED).netns, "", &args), id, status, cause);
    }
}

#[test]
fn other_programs_rules_are_found_in_nftables_and_in_both_iptables_back_ends() {
    let folder = tempfile::tempdir().unwrap();
    let args = ["--node-name=n", "--pod-cidrs=10.244.0.0/24", "-f", folder.path().to_str().unwrap()]
        .map(String::from);
    let found = |setup: &str| findings(&Netns::new().unwrap(), setup, &args);
    for (program, table) in [
        ("iptables-nft", "in: ip filter"),
        ("ip6tables-nft", "in: ip6 filter"),
        ("iptables-legacy", "in: iptables-legacy filter"),
        ("ip6tables-legacy", "in: ip6tables-legacy filter"),
    ] {
        let run = format!("XTABLES_LOCKFILE={}/.lock {program}", folder.path().display());
        let harmless = format!(
            "{run} -N KUBE-ROUTER-SERVICES; {run} -P INPUT DROP; {run} -A FORWARD -p tcp --dport 1 -j DROP"
        );
        assert_eq!(found(&harmless), BTreeMap::new());
        expect_only(
            &found(&format!("{harmless}; {run} -N KUBE-POD-FW-ABCDEF")),
            "kube-router",
            "warn",
            &format!("{table}; while kube-router runs, leave them"),
        );
        expect_only(&found(&format!("{harmless}; {run} -P FORWARD DROP")), "default-drop", "warn", table);
    }
    expect_only(
        &found("nft 'add table inet firewalld; add chain inet firewalld filter_FORWARD'"),
        "default-drop",
        "warn",
        "inet firewalld",
    );
    let kindnet =
        "nft 'add table inet kindnet-network-policies; add chain inet kindnet-network-policies postrouting'";
    expect_only(&found(kindnet), "kindnet", "warn", "inet kindnet-network-policies");
}

#[test]
fn a_pods_network_namespace_is_not_taken_for_the_nodes() {
    let mut bed = Bed::without_agents();
    let pod = bed.sandbox(BRIDGED);
    bed.control.connect(&pod.netns);
    expect_failure(&pod.netns, "", &bed.agent_args(BRIDGED), "pod-ranges", "hostNetwork is needed");
}
