//! One agent follows another, or the table of another build, under traffic.
//!
//! `tables/` holds what the released build wrote. If `E2E_RELEASED` names that build's binary, it runs
//! in their place, and what it writes is saved in `target/tmp/`.

use std::{env, fs, path::Path};

use compiler::Settings;
use fixtures::Pod;
use netns::{BRIDGE, Host, Outcome, Service::Udp};
use podfence_e2e::{Agent, BRIDGED, Bed, Connection, ROUTED, Speaker, Traffic, eventually, nft, podfence};
use serde_json::{Value, json};

use crate::support::*;

/// A layout that no build knows, whose names stand for other things.
const UNKNOWN: &str = r#"table inet podfence {
    set ingress_pods4 { type inet_service; elements = { 80 }; }
    set closure { type ipv4_addr; elements = { 10.244.2.3 }; }
    chain layout_99 { }
    chain deny { drop; }
    chain ingress {
        type filter hook forward priority 5
        ip saddr @closure udp dport @ingress_pods4 accept
        ip6 saddr fd00:244:2::3 udp dport { 80, 8080 } counter accept
        goto deny
    }
}"#;

/// A node with no agent, and a server that a client and the outside can reach.
struct Site {
    bed: Bed,
    node: usize,
    server: Host,
    client: Host,
}

impl Site {
    fn with(policies: &[Value]) -> Self {
        Self::on(ROUTED, policies)
    }

    fn on(node: usize, policies: &[Value]) -> Self {
        let mut bed = Bed::without_agents();
        let server = bed.pod_with("a/server", node, |pod| pod.port("echo", "UDP", 80)).0;
        let (client, outside) = (bed.pod("a/client", node), bed.outside.clone());
        let paths = [(&client, &server, ECHO), (&client, &server, Udp(81)), (&outside, &server, Udp(82))];
        bed.enforce(policies, &probes(&paths), &[]);
        Self { bed, node, server, client }
    }

    /// Port 80 is open to the client, and the other two paths are as `open` says.
    fn traffic(&self, open: bool) -> Traffic {
        let Self { bed, server, client, .. } = self;
        let paths = [(client, server, 80), (client, server, 81), (&bed.outside, server, 82)];
        let (allowed, denied) = paths.split_at(if open { 3 } else { 1 });
        Traffic::start(allowed, denied, STEADY)
    }

    fn list(&self, what: &str) -> String {
        nft(&self.bed.node(self.node).netns, &["--stateless", "list", what], "")
    }

    /// The ruleset with its handles, apart from the sets that packets fill.
    fn handles(&self) -> String {
        let listing = nft(&self.bed.node(self.node).netns, &["--handle", "--stateless", "list ruleset"], "");
        listing.split_inclusive("\n\n").filter(|object| !object.contains("flags dynamic")).collect()
    }

    /// Runs the released build with a command beside it, and stops it. Returns whether there is one.
    fn run_released(&self, command: &[&str]) -> bool {
        let Some(program) = env::var_os("E2E_RELEASED") else { return false };
        let netns = self.bed.node(self.node).netns;
        let agent = Agent::spawn(
            &netns,
            netns.command(program).env_clear().arg("agent").args(self.bed.agent_args(self.node)),
        );
        agent.await_scan();
        agent.run(command).unwrap();
        assert!(agent.process.terminate().success());
        true
    }

    /// Leaves the node as the released build does after that command.
    fn install_released(&self, file: &str, command: &[&str]) {
        if self.run_released(command) {
            let tables = self.list("tables");
            save(
                file,
                &String::from_iter(
                    tables.lines().filter(|table| table.contains("podfence")).map(|table| self.list(table)),
                ),
            );
        } else {
            load(&self.bed.node(self.node), &fixture(file));
            if self.node == BRIDGED {
                self.bed.node(BRIDGED).netns.set_bridge_netfilter(BRIDGE, true).unwrap();
            }
        }
    }

    /// Starts this build's agent, and waits until it has scanned the connections.
    fn take_over(&mut self) {
        assert!(self.list("table inet podfence").contains("chain layout_2"));
        self.bed.start_agent(self.node);
        self.bed.agent(self.node).await_scan();
        assert_eq!(self.bed.agent(self.node).metric("podfence_commit_failures_total"), 0.0);
        assert!(!self.list("ruleset").contains("closure"));
    }
}

fn fixture(file: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/tables").join(file)).unwrap()
}

fn save(file: &str, listing: &str) {
    fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(file), listing).unwrap();
}

fn admits_client() -> Value {
    ingress("a/server", json!([{"from": [named("client")], "ports": udp(80)["ports"]}]))
}

/// Every kind of rule and peer. Only a Deny rule stops the client's port 81.
fn every_kind_of_rule() -> Vec<Value> {
    let blocks = [
        json!({"ipBlock": {"cidr": "192.0.2.0/24", "except": ["192.0.2.8/29"]}}),
        json!({"ipBlock": {"cidr": "2001:db8::/32"}}),
    ];
    let inbound = json!([
        {"from": [named("client")], "ports": [{"protocol": "UDP", "port": "echo"}, {"protocol": "UDP", "port": 81}]},
        {"from": blocks, "ports": [{"port": 1000, "endPort": 2000}, {"protocol": "SCTP"}]},
    ]);
    let echo = json!([{"protocol": "UDP", "port": "echo"}]);
    let outbound = json!([{"to": [named("server")], "ports": echo}, {"ports": echo}, udp(81)]);
    let rule = |action, field: &str, peer: Value| json!({"action": action, field: [peer]});
    let on = |mut rule: Value, protocol: Value| {
        rule["protocols"] = json!([protocol]);
        rule
    };
    let port = |number| json!({"udp": {"destinationPort": {"number": number}}});
    let (everyone, nodes) = (json!({"namespaces": {}}), json!({"nodes": {}}));
    let admin = [
        on(rule("Accept", "from", pods("client")), port(70)),
        on(rule("Pass", "from", pods("client")), port(80)),
        on(rule("Deny", "from", everyone.clone()), port(81)),
        on(rule("Deny", "to", pods("server")), json!({"destinationNamedPort": "echo"})),
        on(rule("Accept", "to", nodes.clone()), port(53)),
        rule("Pass", "to", nodes),
        rule("Deny", "to", json!({"networks": ["198.51.100.0/24"]})),
    ];
    let baseline = [
        rule("Accept", "from", pods("server")),
        on(rule("Pass", "from", everyone.clone()), port(53)),
        rule("Deny", "from", everyone),
    ];
    vec![
        ingress("a/server", inbound),
        fixtures::policy("a/isolate", json!({"podSelector": named("server")["podSelector"]})),
        egress("a/client", outbound),
        tiered("Admin", "admin", "server", &admin),
        tiered("Baseline", "baseline", "client", &baseline),
    ]
}

#[test]
fn across_sigterm_sigkill_and_an_overlap_nothing_leaks_nothing_is_lost_and_no_rule_is_rewritten() {
    [BRIDGED, ROUTED].into_iter().for_each(restart_under_traffic);
}

fn restart_under_traffic(node: usize) {
    let mut site = Site::on(node, &[admits_client()]);
    site.bed.restart_with(Settings::default());
    let (before, traffic, bed) = (site.handles(), site.traffic(false), &mut site.bed);
    for round in 0..9 {
        let old = bed.machines[node].agent.take().unwrap();
        let start = || Agent::start(&bed.node(node).netns, bed.agent_args(node));
        let waiting = (round % 3 == 2).then(start);
        if let Some(waiting) = &waiting {
            waiting.process.await_log("another agent holds the lock");
            assert_eq!(old.metric("podfence_repairs_total"), 0.0);
        }
        if round % 3 == 1 {
            drop(old)
        } else {
            assert!(old.process.terminate().success())
        }
        let new = waiting.unwrap_or_else(start);
        new.await_ready();
        bed.machines[node].agent = Some(new);
    }
    traffic.expect_clean("restarts");
    assert_eq!(site.handles(), before);
}

#[test]
fn the_released_table_is_taken_over_without_a_gap_and_cut_connections_stay_cut() {
    upgrade_under_traffic(BRIDGED, "bridged.nft");
    upgrade_under_traffic(ROUTED, "policies.nft");
}

fn upgrade_under_traffic(node: usize, file: &str) {
    let mut site = Site::on(node, &every_kind_of_rule());
    let (host, outside) = (site.bed.node(node), site.bed.outside.clone());
    // As kube-proxy's rules do, this keeps conntrack running.
    service(&host, &site.server);
    let mut cut = Vec::from_iter(
        [WEB, Udp(90)].into_iter().flat_map(|service| Connection::both(&outside, &site.server, service)),
    );
    if env::var_os("E2E_RELEASED").is_none() {
        load(
            &host,
            "table inet marks { chain set_mark { type filter hook forward priority 0; ct mark set 0x10000000; }; }",
        );
        cut.iter_mut().for_each(Connection::expect_open);
        load(&host, "delete table inet marks");
    }
    site.install_released(file, &["status"]);
    cut.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Server));

    let traffic = site.traffic(false);
    site.take_over();
    site.bed.sync();
    let agent = site.bed.agent(node);
    agent.await_flow(&json!({"port": 81, "cause": "rule", "policies": ["admin"]}));
    traffic.expect_clean("the upgrade");
    cut.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Server));
    // The scan neither lifted a mark nor found one missing.
    agent.await_at_least("podfence_sweep_seconds_count", 1.0);
    assert_eq!(
        ["restored", "revoked"].map(|what| agent.metric(&format!("podfence_{what}_flows_total"))),
        [0.0; 2]
    );

    site.bed.apply(&[ingress("a/server", json!([{}]))]);
    cut.iter_mut().for_each(Connection::await_open);
}

#[test]
fn the_released_builds_pause_audit_table_and_flags_are_taken_over_without_a_gap() {
    let mut site = Site::with(&[admits_client(), audited(egress("a/client", json!([udp(80)])))]);
    // A sandbox whose pod the API does not show has chains of its own.
    let unknown = site.bed.sandbox(ROUTED);
    site.bed.write_cni_result(ROUTED, &unknown, &Pod::new("a/unknown", ROUTED, 4).0, "1");
    let flags =
        "--deny-action=reject --allow-ping --allow-multicast --allow-node-ports --count-rules --flow-rate=50
        --trusted-cidrs=192.0.2.0/24,!192.0.2.7/32,2001:db8::/32 --allow-source-cidrs=172.16.0.0/12,fd20::/16
        --revocation-mark=0x40000000";
    site.bed.extra_flags = flags.split_whitespace().map(String::from).collect();
    site.install_released("flags_paused.nft", &["pause", "--for=30m"]);
    assert!(site.list("tables").contains("podfence_audit"));

    let traffic = site.traffic(true);
    site.take_over();
    traffic.expect_clean("the pause");
    let Site { mut bed, server, client, .. } = site;
    let status = bed.agent(ROUTED).status();
    let end: jiff::Timestamp = fixtures::parse(status["pausedUntil"].as_str().expect("no pause"));
    assert!((25..=30).contains(&end.duration_since(jiff::Timestamp::now()).as_mins()), "{status}");
    bed.agent(ROUTED).run(&["resume"]).unwrap();
    bed.expect_each(&probes(&[(&client, &server, Udp(81))]), |_| Outcome::Refused, "");
}

#[test]
fn the_released_table_of_audit_mode_is_taken_over_without_a_gap() {
    let mut site = Site::with(&[admits_client()]);
    let flags = ["--audit", "--new-pods=open", "--revoke-connections=false", "--flow-rate=0"];
    site.bed.extra_flags = flags.map(String::from).into();
    site.install_released("audit_mode.nft", &["status"]);
    let traffic = site.traffic(true);
    site.take_over();
    traffic.expect_clean("audit mode");
}

#[test]
fn a_pause_of_the_released_build_covers_the_new_bridge_table_too() {
    let mut site = Site::on(BRIDGED, &every_kind_of_rule());
    if !site.run_released(&["pause", "--for=30m"]) {
        site.install_released("bridged.nft", &[]);
        load(
            &site.bed.node(BRIDGED),
            "add element inet podfence paused { ipv4 timeout 30m, ipv6 timeout 30m }",
        );
    }
    let (outside, thief) = (site.bed.outside.clone(), site.bed.sandbox(BRIDGED));
    let forger = forging(&thief, site.server.addresses);
    site.bed.expect(&probes(&[(&thief, &outside, ECHO)]), &[]);
    let (traffic, forged) = (site.traffic(true), Traffic::start(&[(&forger, &outside, 83)], &[], STEADY));
    site.take_over();
    traffic.expect_clean("the pause");
    forged.expect_clean("the pause, in the bridge table");
    site.bed.agent(BRIDGED).run(&["resume"]).unwrap();
    site.bed.expect(&[], &probes(&[(&forger, &outside, Udp(83))]));
}

#[test]
fn the_released_builds_lease_is_taken_off_even_with_no_api_server() {
    let mut site = Site::with(&every_kind_of_rule());
    site.install_released("policies.nft", &["status"]);
    let (unclaimed, outside) = (site.bed.sandbox(ROUTED), site.bed.outside.clone());
    let (traffic, closed) = (site.traffic(false), Traffic::start(&[], &[(&unclaimed, &outside, 83)], STEADY));
    site.bed.user = "nobody";
    site.bed.start_agent(ROUTED);
    eventually(|| {
        (!site.list("ruleset").contains("closure")).then_some(()).ok_or("the lease is still there")
    });
    traffic.expect_clean("the pods");
    closed.expect_clean("the unclaimed address");
}

/// A branch is named by a digest of its rules, so the chain at the root stands for the whole tree.
#[test]
fn a_long_chain_has_the_branches_that_the_released_build_gave_it() {
    let mut site = Site::with(&[ingress("a/server", (0..600).map(|index| udp(1000 + 2 * index)).collect())]);
    let root = |site: &Site| {
        let table = site.list("table inet podfence");
        let name = table.split_once("10.244.2.2 : jump ").unwrap().1.split([',', ' ']).next().unwrap();
        site.list(&format!("chain inet podfence {name}"))
    };
    if site.run_released(&["status"]) {
        save("branches.nft", &root(&site));
        site.take_over();
    } else {
        site.bed.start_agent(ROUTED);
        site.bed.sync();
        assert_eq!(root(&site), fixture("branches.nft"));
    }
    assert!(root(&site).contains("/branch_"));
}

#[test]
fn a_layout_that_this_build_does_not_know_is_replaced_without_a_gap() {
    let temporary = fixture("policies.nft").replace("table inet podfence", "table inet podfence_changeover");
    // The last two are what an agent that was killed halfway may leave.
    for found in [UNKNOWN, &format!("{UNKNOWN}\n{temporary}"), &temporary] {
        let mut site = Site::with(&[admits_client()]);
        load(&site.bed.node(ROUTED), found);
        let traffic = site.traffic(false);
        site.bed.restart_with(Settings::default());
        site.bed.sync();
        traffic.expect_clean("the changeover");
        assert_eq!(site.list("tables"), "table inet podfence\n");
    }
}

#[test]
fn cleanup_removes_the_temporary_table_and_the_audit_table_too() {
    let (netns, run_dir) = (netns::Netns::new().unwrap(), tempfile::tempdir().unwrap());
    for family in ["inet", "bridge"] {
        nft(
            &netns,
            &[&format!("add table {family} podfence_changeover; add table {family} podfence_audit")],
            "",
        );
    }
    let output =
        netns.command(podfence()).args(["cleanup", "--run-dir"]).arg(run_dir.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(nft(&netns, &["list", "tables"], ""), "");
}
