//! `compile`, `cleanup` and `demo`.

use std::{fs, path::Path, process::Command};

use fixtures::{NODES, Pod, policy, random::World};
use netns::Netns;
use podfence_e2e::{Agent, dns::allow_only, nft, podfence, tool};
use serde_json::{Value, json};

use crate::support::{nft_objects, with_known_types};

/// Whether `kept` has all that `written` has. The schema keeps flags in no order, and has no field for
/// the statements of a set.
fn keeps(kept: &Value, written: &Value) -> bool {
    match (kept, written) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(key, value)| match (&**key, kept.get(key)) {
                ("flags", Some(Value::Array(flags))) => {
                    value.as_array().unwrap().iter().all(|flag| flags.contains(flag))
                }
                (_, Some(kept)) => keeps(kept, value),
                (key, None) => key == "stmt",
            })
        }
        (Value::Array(kept), Value::Array(written)) => {
            kept.len() == written.len()
                && kept.iter().zip(written).all(|(kept, written)| keeps(kept, written))
        }
        // It writes a map's `{"accept": null}` as a bare word.
        (Value::String(verdict), Value::Object(_)) => *written == json!({verdict: null}),
        _ => kept == written,
    }
}

/// Asserts that the `nftables` crate parses the JSON, and skips no field of it.
fn expect_schema(json: &str) {
    let written: Value = serde_json::from_str(&with_known_types(json)).unwrap();
    let (objects, written) = (nft_objects(json), written["nftables"].as_array().unwrap());
    assert!(!written.is_empty() && objects.len() == written.len());
    for (object, written) in objects.iter().zip(written) {
        assert!(keeps(&json!(object), written), "{written} became {}", json!(object));
    }
}

/// What `nft list ruleset` prints after loading the text, after loading the JSON, and after
/// the agent has written. All three must be equal.
fn listing(objects: &[Value], flags: &[&str]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"kind": "List", "items": objects}).to_string()).unwrap();
    let args = [&["-f", file.path().to_str().unwrap(), "--node-name", NODES[0]], flags].concat();
    let list = |netns: &Netns| nft(netns, &["--stateless", "list", "ruleset"], "");

    let netns = Netns::new().unwrap();
    Agent::start(&netns, &args).await_ready();
    // These go by the links, which `compile` does not read. Nor has it the agent's heartbeat.
    nft(&netns, &["flush set inet podfence held4; flush set inet podfence held6"], "");
    let written = list(&netns).replace("\t\telements = { udp timeout 600ms }\n", "");
    for (format, load) in [("nft", &["-f", "/dev/stdin"][..]), ("json", &["-j", "-f", "/dev/stdin"])] {
        let netns = Netns::new().unwrap();
        let output = netns.command(podfence()).args(["compile", "-o", format]).args(&args).output().unwrap();
        assert_eq!(list(&netns), "", "compile touched the kernel");
        assert!(output.status.success(), "{output:?}");
        let compiled = str::from_utf8(&output.stdout).unwrap();
        if format == "json" {
            expect_schema(compiled);
        }
        nft(&netns, load, compiled);
        let loaded = list(&netns);
        // JSON has whole seconds only.
        let rounded = |text: String, time: &&str| text.replace(&format!("timeout {time}"), "timeout 1s");
        let written =
            ["600ms", "300ms", "20ms"].iter().filter(|_| format == "json").fold(written.clone(), rounded);
        assert_eq!(loaded.lines().zip(written.lines()).find(|(a, b)| a != b), None, "{format}");
        assert_eq!(loaded, written, "{format}");
    }
    written
}

#[test]
fn the_text_the_json_and_the_agent_give_the_same_listing() {
    let flags = [
        "--deny-action=reject",
        "--allow-ping",
        "--allow-multicast",
        "--count-rules",
        "--allow-node-ports",
        "--trusted-cidrs=192.0.2.0/24,!192.0.2.7/32",
        "--allow-source-cidrs=172.16.0.0/12,fd20::/16",
    ];
    for seed in 0..16 {
        let objects: Vec<_> = World::new(seed).objects.into_values().collect();
        listing(&objects, if seed % 2 == 0 { &flags } else { &[] });
    }
}

#[test]
fn a_table_with_domain_rules_is_listed_in_a_form_that_nft_loads() {
    let objects = [Pod::new("a/client", 0, 2).0, allow_only("client", &["*.example.com"])];
    let listing = listing(&objects, &["--deny-action=reject", "--dns-servers=169.254.20.10"]);
    assert!(
        listing.contains(r#"@dns_open6 accept comment "client-names spec.egress[1] *.example.com""#),
        "{listing}"
    );
    nft(&Netns::new().unwrap(), &["-f", "/dev/stdin"], &listing);
}

#[test]
fn an_operator_finds_each_policys_name_in_the_listing() {
    let rules = json!([{"ports": [{"port": 1}]}, {"ports": [{"port": 5432}]}]);
    let objects = [
        Pod::new("shop/db", 0, 2).0,
        policy("shop/allow-sql", json!({"ingress": rules})),
        policy("shop/default-deny", json!({})),
    ];
    let listing = listing(&objects, &[]);
    assert!(
        listing.contains(r#"tcp dport 5432 accept comment "shop/allow-sql spec.ingress[1]""#),
        "{listing}"
    );
    assert!(
        listing.contains("shop/default-deny")
            && listing.contains("10.244.1.2 : jump ingress/shop/allow-sql-and-1-more/")
    );
}

#[test]
fn a_name_in_a_file_stays_text() {
    let name = "x\" } ; flush ruleset ; table inet injected { # $variable \\ \n\u{1b}[2J\u{e9}";
    let listing = listing(
        &[Pod::new("shop/db", 0, 2).0, policy(&format!("shop/{name}"), json!({"ingress": [{}]}))],
        &[],
    );
    assert_eq!(
        listing.lines().filter(|line| line.starts_with("table")).collect::<Vec<_>>(),
        ["table inet podfence {"]
    );
    assert!(listing.contains("flush ruleset") && !listing.contains('\u{1b}'));
}

#[test]
fn cleanup_needs_no_api_server_can_be_repeated_and_leaves_nothing() {
    let (netns, folder) = (Netns::new().unwrap(), tempfile::tempdir().unwrap());
    let cleanup = || netns.command(podfence()).env_clear().arg("cleanup").output().unwrap();
    fs::write(folder.path().join("node.json"), fixtures::node(0).to_string()).unwrap();
    let agent = Agent::start(&netns, ["--node-name", NODES[0], "-f", folder.path().to_str().unwrap()]);
    agent.await_ready();
    let refused = cleanup();
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("an agent is running"));

    drop(agent);
    assert_ne!(nft(&netns, &["list", "ruleset"], ""), "");
    for _ in 0..2 {
        assert!(cleanup().status.success());
        assert_eq!(nft(&netns, &["list", "ruleset"], ""), "");
    }
}

/// Runs the demo with no other program, under a command that takes privileges away.
fn demo(wrapper: &[&str], scratch: &Path) -> std::process::Output {
    let mut command: Command = Netns::new().unwrap().command(tool(wrapper[0]));
    command
        .args(&wrapper[1..])
        .arg(podfence())
        .arg("demo")
        .env_clear()
        .env("TMPDIR", scratch)
        .output()
        .unwrap()
}

#[test]
fn the_demo_shows_each_policy_at_work_without_root_and_leaves_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let output = demo(&["unshare", "--map-user=1000", "--map-group=1000"], scratch.path());
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let (matrices, by_name) = text.split_once("shop/web to").unwrap();
    let rows =
        Vec::from_iter(by_name.lines().skip(1).take(2).map(|row| Vec::from_iter(row.split_whitespace())));
    assert_eq!(
        rows,
        [
            ["api.example.com", "allowed", "DENIED", "allowed"],
            ["ads.example.net", "allowed", "DENIED", "DENIED"]
        ]
    );
    let denials: Vec<_> =
        matrices.split("from \\ to").skip(1).map(|matrix| matrix.matches("DENIED").count()).collect();
    assert_eq!(denials, [0, 9, 8, 6, 7], "{text}");
    assert!(!text.contains(" only"), "{text}");
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[test]
fn where_user_namespaces_are_forbidden_the_demo_says_what_to_do() {
    // A user that its own namespace does not map may make no further one.
    let output = demo(&["unshare", "--user"], &std::env::temp_dir());
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("user.max_user_namespaces"), "{output:?}");
}
