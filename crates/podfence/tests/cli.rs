//! What the command does before it reaches the kernel.

use std::{
    fs,
    process::{Command, Output},
};

const MANIFESTS: &str = r#"
{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {nodeName: n}, status: {podIP: 10.0.0.2}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}}
"#;

/// No call here names credentials or files for `agent`, so none can start one.
fn podfence(args: &[&str], env: &[(&str, &str)]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_podfence"))
        .env_clear()
        .envs(env.iter().copied())
        .args(args)
        .output()
        .unwrap()
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn compile(manifests: &str, args: &[&str], env: &[(&str, &str)]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("cluster.yaml");
    fs::write(&file, manifests).unwrap();
    podfence(&[&["compile", "-f", file.to_str().unwrap()], args].concat(), env)
}

#[test]
fn a_bad_value_exits_2_with_the_whole_value_and_the_wrong_part() {
    for (flag, value, part) in [
        ("service-node-port-range", "30000-3276x", r#"second port "3276x""#),
        ("service-node-port-range", "-1-5", r#"first port """#),
        ("pod-cidrs", "10.0.0.0/24,fd00::/200", r#"prefix length "200""#),
        ("dns-servers", "169.254.20.10,127.0.0.1", "no answer reaches a pod from 127.0.0.1"),
        ("allow-source-cidrs", "10.0.0.0/8,lan", r#""lan" is not an IP address"#),
        ("node-ip", "10.0.0.1,10.0.0.2", "of one family"),
        ("trusted-cidrs", "10.0.0.0/8,!10.0.0.0/8", "cancelled"),
        ("taints-when-ready", "a:NoSchedule,b:Never", r#"effect "Never""#),
        ("api-server", "ftp://host", "scheme"),
        ("deny-action", "refuse", "drop, reject"),
        ("allow-ping", "maybe", "boolean"),
        ("health-port", "70000", "above 65535"),
        ("metrics-port", "-1", "digits"),
        ("log-format", "xml", "text, json"),
        ("log-level", "loud", "\"warn\""),
        ("node-name", "Node_1", "'N' cannot be"),
        ("kubeconfig", "/no/such/file", "No such file"),
        ("filename", "/no/such/file", "No such file"),
    ] {
        let variable = format!("PODFENCE_{}", flag.to_uppercase().replace('-', "_"));
        for output in [
            podfence(&["agent", &format!("--{flag}={value}")], &[]),
            podfence(&["agent"], &[(&variable, value)]),
        ] {
            let error = text(&output.stderr);
            assert_eq!(output.status.code(), Some(2), "{error}");
            assert!(error.contains(&format!("'{value}'")) && error.contains(part), "{error}");
        }
    }
}

#[test]
fn every_flag_has_a_variable_and_is_in_the_docs() {
    let docs = include_str!("../../../docs/flags.md");
    for command in [
        "agent",
        "doctor",
        "compile",
        "status",
        "flows",
        "wait",
        "pause",
        "cleanup",
        "await-rollout",
        "explain",
        "reach",
        "graph",
        "diff",
        "lint",
        "test",
        "suggest",
    ] {
        let output = podfence(&[command, "--help"], &[]);
        let help = text(&output.stdout);
        let flags: Vec<_> = (help.lines().map(str::trim_start).filter(|line| line.starts_with('-')))
            .filter_map(|line| line.split_once("--")?.1.split([' ', '[']).next())
            .filter(|flag| *flag != "help")
            .collect();
        assert!(flags.len() >= 2, "{help}");
        for flag in flags {
            assert!(help.contains(&format!("PODFENCE_{}=", flag.to_uppercase().replace('-', "_"))), "{flag}");
            assert!(docs.contains(&format!("--{flag}")), "{flag}");
        }
    }
}

#[test]
fn an_agent_with_no_name_or_no_credentials_says_what_to_give() {
    let nameless = podfence(&["agent"], &[]);
    assert_eq!(nameless.status.code(), Some(2));
    assert!(text(&nameless.stderr).contains("--node-name"));
    let outside = podfence(&["agent"], &[("NODE_NAME", "n")]);
    assert_eq!(outside.status.code(), Some(1));
    assert!(text(&outside.stderr).contains("--kubeconfig"));
}

#[test]
fn a_flag_outranks_its_variable() {
    let allows_ping = |args: &[&str], env| {
        let output = compile(MANIFESTS, &[&["--node-name", "n"], args].concat(), env);
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        text(&output.stdout).contains("icmp type 8 accept")
    };
    let on = &[("PODFENCE_ALLOW_PING", "true")][..];
    assert!(allows_ping(&["--allow-ping"], &[]) && allows_ping(&[], on));
    assert!(!allows_ping(&[], &[]) && !allows_ping(&["--allow-ping=false"], on));
}

#[test]
fn compile_warns_of_a_node_that_has_no_pod() {
    let output = compile(MANIFESTS, &[], &[("NODE_NAME", "other")]);
    assert!(output.status.success() && text(&output.stderr).contains(r#"spec.nodeName "other""#));
    assert!(!text(&output.stdout).contains("default/closed"));
}

#[test]
fn compile_prints_no_table_for_a_broken_file() {
    let output = compile(&MANIFESTS.replace("10.0.0.2", "10.0.2"), &["--node-name", "n"], &[]);
    assert_eq!((output.status.code(), text(&output.stdout)), (Some(1), ""));
    assert!(text(&output.stderr).contains("cluster.yaml:2: status.podIP"), "{output:?}");
}

#[test]
fn asking_for_one_of_kube_routers_other_roles_is_an_error() {
    for flag in ["--run-router", "--run-service-proxy=true", "--run-loadbalancer=1", "--run-firewall=false"] {
        for args in [&[flag][..], &["agent", flag]] {
            let output = podfence(args, &[("NODE_NAME", "n")]);
            assert_eq!(output.status.code(), Some(2));
            assert!(text(&output.stderr).contains(flag.split('=').next().unwrap()), "{output:?}");
        }
    }
}

#[test]
fn with_no_argument_outside_a_pod_it_prints_its_help() {
    assert!(text(&podfence(&[], &[]).stderr).contains("Commands:"));
    assert_eq!(text(&podfence(&["-V"], &[]).stdout), format!("podfence {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn the_completions_and_the_man_page_know_the_subcommands_flags() {
    for args in [&["completions", "bash"][..], &["completions", "zsh"], &["completions", "fish"], &["man"]] {
        let output = podfence(args, &[]);
        let printed = text(&output.stdout).replace("\\-", "-");
        assert!(printed.contains("trusted-cidrs") && printed.contains("bundle"), "{args:?}");
    }
}

#[test]
fn a_second_trusted_list_is_refused_since_it_would_drop_the_firsts_exclusions() {
    let lists = ["--trusted-cidrs=10.0.0.0/8,!10.1.0.0/16", "--trusted-cidrs=10.0.0.0/9"];
    assert!(text(&podfence(&lists, &[]).stderr).contains("cannot be used multiple times"));
}

/// Each of these would leave the pod open if it were skipped.
#[test]
fn compile_and_the_workbench_give_the_same_error_for_a_policy_that_would_be_lost() {
    let (pod, policy) = MANIFESTS.split_once("---\n").unwrap();
    let selecting = policy.replace("}}", "}, spec: {podSelector: {}}}");
    let misspelt =
        |policy: &str, version| policy.replace("Policy", "Polcy").replace("networking.k8s.io/v1", version);
    for (wrong, message) in [
        (policy.replace("Policy", "Polcy"), "is NetworkPolicy meant?"),
        (misspelt(&selecting, "networking.k8s.io/v1beta1"), "is NetworkPolicy meant?"),
        (misspelt(&selecting, "network.k8s.io/v1"), "is not NetworkPolicy of networking.k8s.io/v1"),
        (policy.replace("networking.k8s", "v1.networking.k8s"), "is NetworkPolicy meant?"),
        (policy.replace("io/v1", "io/v2"), "a NetworkPolicy needs networking.k8s.io/v1"),
        (
            format!("{{kind: Template, objects: [{}]}}", policy.trim()),
            "the policies in a Template are not read",
        ),
        ("{kind: List, metadata: {continue: more}, items: []}".into(), "only one page of a list"),
        ("{kind: Status, status: Failure, message: forbidden}".into(), "an API server's refusal"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("{pod}---\n{wrong}")).unwrap();
        let run = |command| podfence(&[command, "-f", file.path().to_str().unwrap()], &[("NODE_NAME", "n")]);
        let (compile, reach) = (run("compile"), run("reach"));
        assert_eq!((compile.status.code(), reach.status.code()), (Some(1), Some(2)), "{wrong}");
        assert_eq!((text(&compile.stdout), text(&reach.stdout)), ("", ""));
        assert_eq!(text(&compile.stderr), text(&reach.stderr));
        assert!(text(&reach.stderr).contains(":4: ") && text(&reach.stderr).contains(message), "{reach:?}");
    }
}

#[test]
fn a_policy_that_only_an_api_server_would_refuse_is_compiled_with_a_warning() {
    let output = compile(&MANIFESTS.replace("closed", "Closed"), &["--node-name", "n"], &[]);
    assert!(output.status.success() && text(&output.stdout).contains("default/Closed"), "{output:?}");
    assert!(text(&output.stderr).contains("cluster.yaml:4: metadata.name: a name has"), "{output:?}");
}
