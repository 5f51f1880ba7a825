//! The agent's flags and limits in verdicts.

use serde_json::{Value, json};

use crate::{podfence, policy};

const PODS: &str = "
{kind: Node, metadata: {name: n}, status: {addresses: [{type: InternalIP, address: 192.0.2.1}]}}
---
{kind: Node, metadata: {name: m}, status: {addresses: [{type: InternalIP, address: 192.0.2.2}]}}
---
{kind: Pod, metadata: {name: a, labels: {app: a}}, spec: {nodeName: n}, status: {podIP: 10.0.0.2}}
---
{kind: Pod, metadata: {name: b, labels: {app: b}}, spec: {nodeName: m}, status: {podIP: 10.0.1.2}}
";

fn closed() -> String {
    PODS.to_owned() + &policy("default/closed", "podSelector: {}, policyTypes: [Ingress, Egress]")
}

fn with_agent(container: &str) -> String {
    let spec = format!(
        "{{template: {{spec: {{hostNetwork: true, containers: [{{image: 'example.com/podfence:1', {container}}}]}}}}}}"
    );
    format!("{}---\n{{kind: DaemonSet, metadata: {{name: agents}}, spec: {spec}}}\n", closed())
}

#[test]
fn a_flag_counts_from_the_command_an_argument_or_a_variable() {
    for (name, value, allowed, denied) in [
        ("trusted-cidrs", "203.0.113.0/24,!203.0.113.9/32", "203.0.113.1 a -p 1", "203.0.113.9 a -p 1"),
        ("trusted-cidrs", "0.0.0.0/0", "m a -p 1", "a m -p 1"),
        ("allow-ping", "true", "a b -p icmp", "a b -p 1"),
        ("allow-node-ports", "true", "a n -p 30000", "a m -p 30000"),
        ("allow-node-ports", "true", "a n -p 32767/udp", "a n -p 29999"),
        ("audit", "true", "a b -p 1", "a b -p 1 --include-audited"),
    ] {
        podfence(&format!("explain {allowed} -f -"), &with_agent("args: [agent]")).says(1, &[]);
        let variable = format!("PODFENCE_{}", name.to_uppercase().replace('-', "_"));
        for (flag, files) in [
            (format!(" --{name}={value}"), closed()),
            (String::new(), with_agent(&format!("args: [agent, '--{name}={value}']"))),
            (
                String::new(),
                with_agent(&format!("args: [agent], env: [{{name: {variable}, value: '{value}'}}]")),
            ),
        ] {
            podfence(&format!("explain {allowed} -f -{flag}"), &files).says(0, &[name]);
            podfence(&format!("explain {denied} -f -{flag}"), &files).says(1, &[]);
        }
    }
}

#[test]
fn the_command_comes_before_arguments_and_those_before_variables() {
    let variable = "env: [{name: PODFENCE_ALLOW_PING, value: 'true'}]";
    for (container, flag, code) in [
        (format!("args: [agent, --allow-ping=false], {variable}"), "", 1),
        (format!("args: [agent], {variable}"), " --allow-ping=false", 1),
        ("command: [/bin/podfence, agent], args: [--allow-ping, --events]".into(), "", 0),
        // In kube-router's place it is on by default.
        ("args: [--run-router=false]".into(), "", 0),
        (format!("args: [cleanup], {variable}"), "", 1),
    ] {
        podfence(&format!("explain a b -p icmp -f -{flag}"), &with_agent(&container)).says(code, &[]);
    }
    let range = with_agent("args: [agent, --allow-node-ports, --service-node-port-range, 80-90]");
    podfence("explain a n -p 80 -f -", &range).says(0, &[]);
    let shipped = include_str!("../../../../manifests/install.yaml");
    assert_eq!(
        podfence("explain a b -p 1 -f -", &format!("{}---\n{shipped}", closed())).says(1, &[]).err,
        ""
    );
}

#[test]
fn a_denial_is_a_guess_while_a_flag_is_not_known() {
    let from_map = "args: [agent], env: [{name: PODFENCE_TRUSTED_CIDRS, valueFrom: {configMapKeyRef: {name: c, key: k}}}]";
    for container in [from_map, "args: [agent, '--trusted-cidrs=$(NETS)']"] {
        let run = |flag| podfence(&format!("explain m a -p 1 -f - -o json{flag}"), &with_agent(container));
        assert_eq!(run("").says(1, &["does not show its --trusted-cidrs"]).json()["guess"], true);
        assert_eq!(run(" --trusted-cidrs=").says(1, &[]).json()["guess"], false);
    }
}

#[test]
fn a_patch_of_the_agents_container_leaves_its_flags_in_doubt() {
    let patch = |container| {
        format!(
            "\n---\n{{kind: DaemonSet, metadata: {{name: podfence, namespace: podfence}}, spec: {{template: {{spec: {{containers: [{{name: agent, {container}}}]}}}}}}}}"
        )
    };
    let files = closed() + "---\n" + include_str!("../../../../manifests/install.yaml");
    let guess = |container| {
        podfence("explain a b -p 1 -f - -o json", &(files.clone() + &patch(container))).json()["guess"]
            .clone()
    };
    assert_eq!(
        [guess("imagePullPolicy: Never"), guess("env: [{name: PODFENCE_AUDIT, value: 'true'}]")],
        [false, true]
    );
}

#[test]
fn a_denial_is_a_guess_where_no_agent_may_enforce() {
    let canary = with_agent("args: [agent]")
        .replace("hostNetwork: true", "hostNetwork: true, nodeSelector: {pool: canary}");
    for files in [
        canary,
        with_agent("args: [idle]"),
        with_agent("command: [sh, -c, 'exec podfence agent --audit']"),
        with_agent("args: [agent, --audit], envFrom: [configMapRef: {name: c}]"),
    ] {
        assert_eq!(
            podfence("explain a b -p 1 -f - -o json", &files).says(1, &[]).json()["guess"],
            true,
            "{files}"
        );
    }
}

fn accept_example_com_and(network: &str) -> String {
    let rules =
        format!("[{{action: Accept, to: [{{networks: [{network}]}}, {{domainNames: [example.com]}}]}}]");
    let spec = format!("{{tier: Admin, priority: 1, subject: {{namespaces: {{}}}}, egress: {rules}}}");
    format!(
        "---\n{{apiVersion: policy.networking.k8s.io/v1beta1, kind: ClusterNetworkPolicy, metadata: {{name: names}}, spec: {spec}}}"
    )
}

#[test]
fn a_cache_opens_names_only_if_the_agent_names_it() {
    let names = accept_example_com_and("169.254.20.10/32");
    for (args, code) in [("args: [agent]", 1), ("args: [agent, --dns-servers, 169.254.20.10]", 0)] {
        let run = podfence("explain a example.com -p 443 -f - -o json", &(with_agent(args) + &names));
        assert_eq!(run.says(code, &[]).json()["guess"], false);
    }
}

#[test]
fn a_pods_own_resolver_counts() {
    let names = accept_example_com_and("198.51.100.53/32");
    let own = |server| format!("dnsPolicy: None, dnsConfig: {{nameservers: [{server}]}}");
    for (dns, flag, answer) in [
        (own("198.51.100.53"), "198.51.100.53", json!(["allowed", false])),
        (own("198.51.100.53"), "", json!(["denied", false])),
        (own("198.51.100.54"), "198.51.100.54", json!(["denied", false])),
        ("dnsPolicy: Default".into(), "", json!(["allowed", true])),
        ("hostAliases: [{ip: 192.0.2.9, hostnames: [example.com]}]".into(), "", json!(["allowed", true])),
    ] {
        let files = closed().replace("nodeName: n", &format!("nodeName: n, {dns}")) + &names;
        let found =
            podfence(&format!("explain a example.com -p 443 -f - -o json --dns-servers={flag}"), &files)
                .json();
        assert_eq!(json!([found["verdict"], found["guess"]]), answer, "{dns} {flag}");
    }
}

/// It admits everyone to each odd port below twice the number of its rules.
fn wide(name: &str, rules: u16, selector: Value) -> String {
    let ports = Vec::from_iter((0..rules).map(|index| json!({"port": 2 * index + 1})));
    let spec = json!({"podSelector": selector, "ingress": [{"ports": ports}]});
    format!(
        "---\n{}\n",
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec})
    )
}

#[test]
fn a_policy_that_the_agent_has_no_room_for_fails_closed() {
    let files = PODS.to_owned() + &wide("wide", 15_000, json!({}));
    podfence("explain a b -p 1 -f -", &files).says(0, &[]);
    podfence("explain a b -p 1 -f - --memory-limit 64Mi", &files)
        .says(1, &["note: NetworkPolicy default/wide fails closed", "32 MiB of the agent's memory"]);
    let files = PODS.to_owned() + &wide("wide", 15_000, json!({"matchLabels": {"app": "absent"}}));
    podfence("explain a app=absent -p 1 -f - --memory-limit 64Mi", &files).says(1, &["fails closed"]);
}

#[test]
fn one_that_fits_only_on_some_nodes_has_no_answer() {
    let on_one = wide("one", 5_000, json!({"matchLabels": {"app": "a"}}));
    let files = PODS.to_owned() + &on_one + &wide("all", 10_000, json!({}));
    podfence("explain a b -p 1 -f - --memory-limit 64Mi", &files)
        .says(2, &["fails closed on 1 of its 2 nodes"]);
}

#[test]
fn an_object_that_the_agent_does_not_keep_is_not_taken_as_written() {
    let values = Vec::from_iter((0..300_001).map(|_| "a"));
    let peer =
        json!({"podSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": values}]}});
    let long = policy("default/long", &format!("podSelector: {{}}, ingress: [{{from: [{peer}]}}]"));
    podfence("explain a b -p 1 -f -", &(PODS.to_owned() + &long)).says(1, &["more than 300000 entries"]);

    let labels = String::from_iter((0..256).map(|index| format!("k{index}: v, ")));
    podfence("explain a b -p 1 -f -", &PODS.replace("{app: a}", &format!("{{{labels}app: a}}")))
        .says(2, &["more than 256 labels"]);
}

#[test]
fn trusted_sources_are_listed_and_drawn() {
    let files = PODS.to_owned() + &policy("default/closed", "podSelector: {}");
    let flag = "--trusted-cidrs=10.0.0.0/24,!10.0.0.128/25";
    let listed = podfence(&format!("reach -f - -o csv {flag}"), &files);
    listed.says(0, &["10.0.0.0/25,default/Pod/a,all", "default/Pod/a,default/Pod/b,all"]);
    assert!(!listed.out.contains("default/Pod/b,default/Pod/a"));
    assert!(!podfence(&format!("reach -f - -o csv {flag}"), &closed()).out.contains("\ndefault/Pod/a,"));
    for files in [files, policy("default/closed", "podSelector: {}")] {
        podfence(&format!("graph -f - {flag}"), &files)
            .says(0, &["ingress on all: allowed by the agent's --trusted-cidrs"]);
    }
}

#[test]
fn a_change_of_a_flag_is_a_difference() {
    let old = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&old, with_agent("args: [agent]")).unwrap();
    let diff = |flag: &str, more: &str| {
        podfence(
            &format!("diff {} -{more}", old.path().display()),
            &with_agent(&format!("args: [agent, '{flag}']")),
        )
    };
    diff("--allow-ping=false", "").says(0, &["No connection changes."]);
    assert_eq!(
        diff("--allow-ping", "").says(1, &[]).out,
        "~ --allow-ping of the agent changes from off to on\nApart from the flags, no connection changes.\n"
    );
    diff("--allow-node-ports", " -o markdown")
        .says(1, &["--allow-node-ports of the agent changes from off to 30000-32767"]);
    assert_eq!(
        diff("--allow-node-ports", " -o json").says(1, &[]).json()["changedFlags"],
        json!([{"flag": "--allow-node-ports", "before": null, "after": "30000-32767"}])
    );
    diff("--trusted-cidrs=203.0.113.0/24", "").says(
        1,
        &[
            "from off to 203.0.113.0/24",
            "+ 203.0.113.0/24 -> default/Pod/a on all",
            "+ 203.0.113.0/24 -> all pods in any namespace on all (ingress)",
        ],
    );
    // A rule adds nothing for a source that is trusted.
    let rule =
        policy("default/more", "podSelector: {}, ingress: [{from: [{ipBlock: {cidr: 203.0.113.0/25}}]}]");
    let line = format!("diff -f {} --with -", old.path().display());
    podfence(&line, &rule).says(1, &[]);
    podfence(&format!("{line} --trusted-cidrs=203.0.113.0/24"), &rule).says(0, &[]);
}

#[test]
fn no_change_of_the_agent_passes_for_none() {
    let before = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&before, with_agent("args: [agent]")).unwrap();
    let canary = with_agent("args: [agent]")
        .replace("hostNetwork: true", "hostNetwork: true, nodeSelector: {pool: canary}");
    for (after, flag, code, said) in [
        (with_agent("args: [agent, --audit]"), "", 1, "--audit of the agent changes from off to on"),
        (with_agent("args: [agent, --audit]"), " --audit", 1, "--audit of the agent changes"),
        (with_agent("args: [agent, --dns-servers=192.0.2.53]"), "", 1, "from off to 192.0.2.53"),
        (with_agent("args: [idle]"), "", 1, "from every node to no node"),
        (canary, "", 1, "from every node to pool=canary"),
        (
            with_agent("args: [agent], envFrom: [configMapRef: {name: c}]"),
            " -o markdown",
            2,
            "DaemonSet objects are unknown",
        ),
        (with_agent("args: [agent, --log-level=debug]"), "", 0, "No connection changes"),
    ] {
        podfence(&format!("diff {} -{flag}", before.path().display()), &after).says(code, &[said]);
    }
}

#[test]
fn audit_mode_counts_whatever_else_is_in_doubt() {
    let unknown = "env: [{name: PODFENCE_DNS_SERVERS, valueFrom: {configMapKeyRef: {name: c, key: k}}}]";
    podfence("explain a b -p 1 -f -", &with_agent(&format!("args: [agent, --audit], {unknown}")))
        .says(0, &["audit mode"]);
}
