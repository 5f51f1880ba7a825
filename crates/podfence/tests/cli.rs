//! What the command does before it reaches the kernel.

use std::{
    fs,
    net::TcpListener,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Output},
};

const MANIFESTS: &str = r#"
{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {nodeName: n}, status: {podIP: 10.0.0.2}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}}
"#;

/// No call here names credentials or files for `agent`, so none can start one.
fn podfence(args: &[&str], env: &[(&str, &str)]) -> Output {
    called("podfence", args, env)
}

fn called(name: &str, args: &[&str], env: &[(&str, &str)]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_podfence"))
        .arg0(name)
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
        "resume",
        "version",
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
            let variable = format!("PODFENCE_{}=", flag.to_uppercase().replace('-', "_"));
            let must_be_typed =
                ["pause", "resume"].contains(&command) && ["all-nodes", "node"].contains(&flag);
            assert_eq!(help.contains(&variable), !must_be_typed, "{command} --{flag}");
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
fn the_man_page_knows_the_subcommands_flags() {
    let page = text(&podfence(&["man"], &[]).stdout).replace("\\-", "-");
    assert!(page.contains("trusted-cidrs") && page.contains("bundle"));
}

#[test]
fn the_shells_scripts_ask_the_program_for_completions() {
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        assert!(
            text(&podfence(&["completions", shell], &[]).stdout).contains("PODFENCE_COMPLETE"),
            "{shell}"
        );
    }
    let folder = Path::new(env!("CARGO_BIN_EXE_podfence")).parent().unwrap();
    let script = r#"PATH=$1; eval "$(podfence completions bash)"; read -ra spec <<<"$(complete -p podfence)"
        COMP_WORDS=(podfence doctor --trus) COMP_CWORD=2; "${spec[-2]}" podfence --trus; echo "${COMPREPLY[*]}""#;
    let output = Command::new("bash").args(["-c", script, "bash"]).arg(folder).output().unwrap();
    assert_eq!(text(&output.stdout), "--trusted-cidrs\n", "{output:?}");
}

#[test]
fn completion_gives_up_on_a_silent_server() {
    let netns = netns::Netns::new().unwrap();
    let (server, file) =
        (netns.enter(|| TcpListener::bind("127.0.0.1:0")).unwrap(), tempfile::NamedTempFile::new().unwrap());
    let kubeconfig = serde_json::json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": format!("http://{}", server.local_addr().unwrap())}}],
    });
    fs::write(&file, kubeconfig.to_string()).unwrap();
    let words = ["reach", "--kubeconfig", file.path().to_str().unwrap(), "-n", ""];
    let output = netns.enter(|| Ok(called("kubectl_complete-podfence", &words, &[]))).unwrap();
    assert_eq!((text(&output.stdout), text(&output.stderr)), (":4\n", ""));
    server.set_nonblocking(true).unwrap();
    server.accept().expect("the line's kubeconfig is used");
}

#[test]
fn the_plugin_never_starts_the_agent_even_in_a_pod() {
    for args in [&[][..], &["--run-firewall"], &["agent"], &["help", "cleanup"]] {
        let output = called("/bin/kubectl-podfence", args, &[("KUBERNETES_SERVICE_HOST", "")]);
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        assert!(text(&output.stderr).contains("Usage: kubectl podfence"), "{output:?}");
    }
}

#[test]
fn a_flag_that_would_be_ignored_is_refused() {
    for (line, flag) in [
        ("pause --context prod", "--context"),
        ("pause --kubeconfig prod.yaml", "--kubeconfig"),
        ("pause --node-selector pool=edge", "--node-selector"),
        ("resume --agent-namespace kube-system", "--agent-namespace"),
        ("doctor --node-selector pool=edge", "--node-selector"),
        ("resume --as alice", "--as"),
        ("resume --node a --all-nodes", "--all-nodes"),
        ("doctor --as alice", "--as"),
        ("doctor --all-nodes --pod-cidrs 10.0.0.0/8", "--pod-cidrs"),
        ("doctor --node a --node-name b", "--node-name"),
        ("wait --this-node --as alice", "--as"),
        ("status --as-group admins", "--as <USER>"),
        ("status --as=", "--as <USER>"),
    ] {
        let output = podfence(&Vec::from_iter(line.split(' ')), &[("KUBECONFIG", "/no/such/file")]);
        assert!(output.status.code() == Some(2) && text(&output.stderr).contains(flag), "{line}: {output:?}");
    }
}

#[test]
fn no_variable_makes_a_pause_reach_other_nodes() {
    let folder = tempfile::tempdir().unwrap();
    for variable in [("PODFENCE_ALL_NODES", "true"), ("PODFENCE_NODE", "a")] {
        let args = ["pause", "--run-dir", folder.path().to_str().unwrap()];
        let output = podfence(&args, &[variable, ("KUBECONFIG", "/no/such/file")]);
        assert!(text(&output.stderr).contains("no agent answers here"), "{output:?}");
    }
}

#[test]
fn version_shows_the_client_with_no_cluster() {
    for (args, code) in [(&["version"][..], 1), (&["version", "--client"], 0)] {
        let output = podfence(args, &[("KUBECONFIG", "/no/such/file")]);
        let client = concat!("Client Version: ", env!("CARGO_PKG_VERSION"), "\n");
        assert_eq!((output.status.code(), text(&output.stdout)), (Some(code), client));
    }
}

#[test]
fn the_workbenchs_yaml_is_its_json_and_all_namespaces_outranks_one() {
    let run = |line: &str| {
        let line = format!("{line} -f ../../examples/shop");
        String::from_utf8(podfence(&Vec::from_iter(line.split(' ')), &[]).stdout).unwrap()
    };
    for command in [
        "reach",
        "graph",
        "lint",
        "explain shop/web shop/db -p 5432",
        "test ../../examples/shop-tests.yaml",
        "diff --with ../../examples/shop-change.yaml",
    ] {
        let [json, yaml] = ["json", "yaml"].map(|format| run(&format!("{command} -o {format}")));
        let json: serde_json::Value = serde_json::from_str(&json).expect(command);
        assert!(!yaml.starts_with('{'), "{yaml}");
        assert_eq!(serde_saphyr::from_str::<serde_json::Value>(&yaml).unwrap(), json, "{command}");
    }
    assert_ne!(run("reach -n edge"), run("reach"));
    assert_eq!(run("reach -n edge -A"), run("reach"));
}

#[test]
fn the_krew_manifest_names_each_archive_with_its_checksum() {
    let folder = tempfile::tempdir().unwrap();
    let run = |program: &str, args: &[&str]| {
        let output = Command::new(program).current_dir(&folder).args(args).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let platforms = [("amd64", "amd64"), ("arm64", "arm64"), ("armv7", "arm")];
    for (name, _) in platforms {
        fs::write(folder.path().join(format!("podfence-linux-{name}")), name).unwrap();
    }
    run(
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../manifests/krew.sh"),
        &[".", "1.2.3", "https://files.test/v/"],
    );
    let manifest: serde_json::Value = serde_saphyr::from_str(&run("cat", &["krew.yaml"])).unwrap();
    assert_eq!([&manifest["metadata"]["name"], &manifest["spec"]["version"]], ["podfence", "v1.2.3"]);
    let expected = platforms.map(|(name, arch)| {
        let archive = format!("kubectl-podfence-linux-{name}.tar.gz");
        assert_eq!(run("tar", &["-xOf", &archive, "podfence"]), name);
        serde_json::json!({
            "selector": {"matchLabels": {"os": "linux", "arch": arch}},
            "uri": format!("https://files.test/v/{archive}"),
            "sha256": run("sha256sum", &[&archive])[..64],
            "bin": "podfence",
        })
    });
    assert_eq!(manifest["spec"]["platforms"], serde_json::json!(expected));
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
