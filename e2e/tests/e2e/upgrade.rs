//! One agent follows another, or a table of another version, under traffic.

use compiler::{AUDIT_TABLE, Settings};
use podfence_e2e::{Agent, Bed, ROUTED, Traffic, nft, podfence};
use sandbox::Host;
use serde_json::json;

use crate::support::*;

/// What version 0.1.0 wrote for [`shop`] before it had a closure and revocation.
const EARLIER: &str = include_str!("tables/layout_1.nft");

/// The last form of that layout, in which a Deny rule stops port 81. Its denials were not yet recorded.
const EARLIER_WITH_TIERS: &str = include_str!("tables/layout_1_tiers.nft");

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

/// A server that admits a client on UDP port 80, each path having been seen open.
fn shop() -> (Bed, Host, Host) {
    let mut bed = Bed::without_agents();
    let (server, client, outside) =
        (bed.pod("a/server", ROUTED), bed.pod("a/client", ROUTED), bed.outside.clone());
    bed.expect(&probes(&[(&client, &server, ECHO), (&outside, &server, ECHO)]), &[]);
    bed.apply(&[ingress("a/server", json!([{"from": [named("client")], "ports": udp(80)["ports"]}]))]);
    (bed, server, client)
}

fn traffic(bed: &Bed, server: &Host, client: &Host) -> Traffic {
    let traffic =
        Traffic::start(&[(client, server, 80)], &[(client, server, 81), (&bed.outside, server, 82)], STEADY);
    traffic.let_run();
    traffic
}

fn listing(bed: &Bed) -> String {
    nft(&bed.node(ROUTED).netns, &["--handle", "--terse", "--stateless", "list", "ruleset"], "")
}

#[test]
fn across_sigterm_sigkill_and_an_overlap_nothing_leaks_nothing_is_lost_and_no_rule_is_rewritten() {
    let (mut bed, server, client) = shop();
    bed.restart_with(Settings::default());
    let (before, traffic) = (listing(&bed), traffic(&bed, &server, &client));
    for round in 0..9 {
        let old = bed.machines[ROUTED].agent.take().unwrap();
        let new = || Agent::start(&bed.node(ROUTED).netns, bed.agent_args(ROUTED));
        let new = match round % 3 {
            0 => (old.process.terminate(), new()).1,
            1 => (drop(old), new()).1,
            _ => {
                let waiting = new();
                waiting.process.await_log("another agent holds the lock");
                assert_eq!(old.metric("podfence_repairs_total"), 0.0);
                (old.process.terminate(), waiting).1
            }
        };
        new.await_ready();
        bed.machines[ROUTED].agent = Some(new);
    }
    traffic.expect_clean("restarts");
    assert_eq!(listing(&bed), before);
}

#[test]
fn the_table_of_an_earlier_release_is_upgraded_in_place() {
    let (mut bed, server, client) = shop();
    load(&bed.node(ROUTED), EARLIER);
    let (before, traffic) = (listing(&bed), traffic(&bed, &server, &client));
    bed.restart_with(Settings::default());
    bed.sync();
    traffic.expect_clean("the upgrade");
    let after = listing(&bed);
    let kept =
        Vec::from_iter(before.lines().filter(|line| line.starts_with("table") || line.contains("set peers")));
    assert!(kept.len() == 3 && kept.iter().all(|line| after.contains(line)), "{kept:?} in {after}");
}

#[test]
fn a_table_that_recorded_nothing_is_upgraded_in_place_and_its_deny_rules_hold_throughout() {
    let (mut bed, server, client) = shop();
    let rule = json!({"from": [named("client")], "ports": [{"protocol": "UDP", "port": 80, "endPort": 81}]});
    bed.apply(&[
        ingress("a/server", json!([rule])),
        tiered("Admin", "p", "server", &[acts("Deny", "from", pods("client"), 81)]),
    ]);
    load(&bed.node(ROUTED), EARLIER_WITH_TIERS);
    let (before, traffic) = (listing(&bed), traffic(&bed, &server, &client));
    bed.restart_with(Settings::default());
    bed.sync();
    bed.agent(ROUTED).await_flow(&json!({"port": 81, "cause": "rule", "policies": ["p"]}));
    traffic.expect_clean("the upgrade");
    assert_eq!(listing(&bed).lines().next(), before.lines().next());
}

#[test]
fn a_layout_that_this_build_does_not_know_is_replaced_without_a_gap() {
    let stand_in = EARLIER.replace("table inet podfence", &format!("table inet podfence_changeover"));
    // The last two are what an agent that was killed halfway may leave.
    for found in [UNKNOWN, &format!("{UNKNOWN}\n{stand_in}"), &stand_in] {
        let (mut bed, server, client) = shop();
        load(&bed.node(ROUTED), found);
        let traffic = traffic(&bed, &server, &client);
        bed.restart_with(Settings::default());
        bed.sync();
        traffic.expect_clean("the changeover");
        assert_eq!(nft(&bed.node(ROUTED).netns, &["list", "tables"], ""), "table inet podfence\n");
    }
}

#[test]
fn cleanup_removes_a_stand_in_and_the_audit_table_too() {
    let netns = sandbox::Netns::new().unwrap();
    nft(&netns, &[&format!("add table inet podfence_changeover; add table {AUDIT_TABLE}")], "");
    let run_dir = tempfile::tempdir().unwrap();
    assert!(
        netns
            .command(podfence())
            .arg("cleanup")
            .arg("--run-dir")
            .arg(run_dir.path())
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(nft(&netns, &["list", "tables"], ""), "");
}
