//! `kubectl podfence`, with kubectl's flags and its completion.

use std::{fs, os::unix::fs::symlink, sync::LazyLock, thread};

use serde_json::{Value, json};

use crate::support::{
    Defer, await_eq,
    cluster::{Cluster, Install, agent_pod},
    command::{background, count_lines, in_parallel, json, output, processes},
    nodes::with_port,
    objects::{API, await_ready, get, items, pod, text},
    probes::{probe, server_addresses},
    state_dir,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The start of a command line whose `PATH` has the image's binary under the plugin's two names.
static WITH_PLUGIN: LazyLock<String> = LazyLock::new(|| {
    let folder = state_dir().join("plugins");
    fs::create_dir(&folder).unwrap();
    for (program, name) in [
        ("podfence", "kubectl-podfence"),
        ("podfence", "kubectl_complete-podfence"),
        ("kubectl", "kubectl"),
        ("bash", "bash"),
    ] {
        symlink(run!("which {program}").trim(), folder.join(name)).unwrap();
    }
    format!("env PATH={}", folder.display())
});

/// Runs `kubectl podfence`, which must end with this code, and with these errors or none.
#[track_caller]
fn plugin(line: &str, code: i32, errors: &[&str]) -> String {
    let files = ["stdout", "stderr"].map(|name| state_dir().join(name));
    let script = format!("kubectl podfence {line} >{:?} 2>{:?}", files[0], files[1]);
    let ended =
        output(&format!("{} bash -c", *WITH_PLUGIN), &[&script]).map_or_else(|end| end.code, |_| Some(0));
    let [out, err] = files.map(|file| fs::read_to_string(file).unwrap());
    let is_expected = errors.iter().all(|part| err.contains(part)) && err.is_empty() == errors.is_empty();
    assert!(ended == Some(code) && is_expected, "`{line}` ended with {ended:?}\n{out}{err}");
    out
}

#[track_caller]
fn ok(line: &str) -> String {
    plugin(line, 0, &[])
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).expect(text)
}

/// What is at this pointer in each node's entry.
fn of_nodes(report: &Value, pointer: &str) -> Value {
    items(&report["nodes"]).iter().map(|node| node.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn modes() -> Value {
    of_nodes(&json(&ok("status -o json")), "/status/mode")
}

#[test]
fn help_version_and_completion_know_the_plugin_and_the_cluster() {
    let _cluster = Cluster::with(Install::Manifests);
    plugin("", 2, &["Usage: kubectl podfence <COMMAND>"]);
    let table = format!("Client Version: {VERSION}\nNODE    VERSION\nnode-1  {VERSION}\nnode-2  {VERSION}\n");
    assert_eq!(ok("version"), table);
    assert_eq!(of_nodes(&yaml(&ok("version -o yaml")), "/version"), json!([VERSION, VERSION]));

    for (line, expected) in [
        ("fl", "flows :4"),
        ("flows --namespace=restr", "restricted :4"),
        ("flows --pod server-", "server-1 server-2 :4"),
        ("status -n open --pod rec", "receiver-1 receiver-2 :4"),
        ("explain open", "open/ :6"),
        ("explain friend-1 open/rec", "open/receiver-1 open/receiver-2 :4"),
        ("pause --node no", "node-1 node-2 :4"),
        ("flows --as nobody -n restr", ":4"),
    ] {
        let answer = run!("{} kubectl __completeNoDesc podfence {line}", *WITH_PLUGIN);
        assert_eq!(Vec::from_iter(answer.lines()).join(" "), expected, "{line}");
    }
}

#[test]
fn flows_are_filtered_watched_and_printed_as_kubectl_would() {
    let _cluster = Cluster::with(Install::Manifests);
    let watcher =
        background(&format!("{} kubectl podfence flows -w -l role=brief --port 8097", *WITH_PLUGIN));
    watcher.await_log(r#"warning: no pod matches "role=brief""#);
    await_eq(20, || processes(|line| line.contains("flows --relay")).len(), 2);
    let brief = pod("default", "brief", 1, "brief", "sleep 600");
    API.create(&brief);
    let remove = Defer(|| _ = API.remove(&brief));
    await_ready("default", "role=brief", 1);
    let (clients, server) = (["stranger-1", "brief"], with_port([server_addresses(1)[0]], 8097));
    let probing = thread::spawn(move || in_parallel(clients, |pod| probe(pod, &server)));
    watcher.await_log("default/brief");

    let sources = |flags: &str, warnings: &[&str]| {
        let flows = plugin(&format!("flows --port 8097 {flags}"), 0, warnings);
        clients.map(|pod| count_lines(&flows, &[&format!("default/{pod}")]))
    };
    await_eq(20, || sources("-n open -A", &[]), [1, 1]);
    assert_eq!(sources("-n open", &[]), [0, 0]);
    assert_eq!(sources("-n default -l 'role in (stranger,friend)'", &[]), [1, 0]);
    assert_eq!(sources("-n shoop", &[r#"warning: there is no namespace "shoop""#]), [0, 0]);
    assert_eq!(probing.join().unwrap(), [["dropped"]; 2]);
    assert!(!watcher.log().contains("stranger-1"), "{}", watcher.log());
    watcher.terminate();

    drop(remove);
    assert_eq!(
        sources("--pod default/brief", &[r#"there is no pod "brief" in the namespace "default""#]),
        [0, 1]
    );
    assert_eq!(count_lines(&ok("flows --port 8097 -o wide"), &["[cause isolated, first seen 20"]), 2);
    assert_eq!(yaml(&ok("flows --port 8097 --pod stranger-1 -o yaml"))["source"]["pod"], "stranger-1");
    plugin("flows -l 'a in b'", 1, &["cannot list the selector's pods"]);
}

#[test]
fn status_and_the_workbench_take_kubectls_flags() {
    let _cluster = Cluster::with(Install::Manifests);
    let wide = ok("status -o wide");
    assert_eq!(count_lines(&wide, &["node-2", &agent_pod(2), "enforcing"]), 1, "{wide}");
    let servers = yaml(&ok("status -l role=server -o yaml"));
    assert_eq!(of_nodes(&servers, "/status/pods/0/name"), json!(["server-1", "server-2"]));
    assert_eq!(of_nodes(&servers, "/status/pods/1"), json!([null, null]));
    let pods = ok("status -A --node node-2");
    assert_eq!(
        ["default/server-1", "default/server-2", "open/receiver-2"].map(|pod| count_lines(&pods, &[pod])),
        [0, 1, 1]
    );
    plugin(
        "status -n default --pod open/server-1",
        0,
        &["different namespaces", r#"there is no pod "server-1" in the namespace "open""#],
    );

    let explain = "explain stranger-1 server-2 -p 8080";
    assert_eq!(yaml(&plugin(&format!("{explain} -o yaml"), 1, &[]))["verdict"], "denied");
    plugin(&format!("{explain} --as alice"), 2, &[r#"User "alice" cannot list"#]);
    plugin("status --as alice", 1, &[r#"User "alice" cannot list"#]);
    ok("status --as alice --as-group system:masters");
}

#[test]
fn pause_resume_and_doctor_reach_the_nodes_and_name_those_that_fail() {
    let _cluster = Cluster::with(Install::Manifests);
    let _resume = Defer(|| _ = try_run!("podfence resume --all-nodes"));
    plugin("pause", 1, &["give --node or --all-nodes"]);
    plugin("pause --node node-1,node-9", 1, &[r#"there is no node "node-9""#]);
    plugin("pause --all-nodes --as alice", 1, &[r#"User "alice" cannot list"#]);
    let watcher = background(&format!("{} kubectl podfence status -w", *WITH_PLUGIN));
    watcher.await_log("node-2");
    assert_eq!(count_lines(&ok("pause --node node-2 --for 5m"), &["on node-2: PAUSED until"]), 1);
    assert_eq!(modes(), json!(["enforcing", "paused"]));
    let doctor = ok("doctor --all-nodes");
    assert_eq!(count_lines(&doctor, &["WARN agent", "PAUSED"]), 1, "{doctor}");
    watcher.await_log("PAUSED");
    watcher.terminate();

    // With no label for its system, the node gets no agent.
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-0"}});
    API.create(&node);
    let _remove = Defer(|| _ = API.remove(&node));
    let paused = plugin("pause --all-nodes", 1, &["1 of 3 nodes did not confirm the pause: node-0"]);
    let count = |lines: &str, state| count_lines(lines, &[state]);
    assert_eq!(
        (count(&paused, "node-0: UNKNOWN: it has no running agent"), count(&paused, "PAUSED")),
        (1, 2)
    );
    assert_eq!(
        count(&plugin("resume --all-nodes", 1, &["1 of 3 nodes may still be paused: node-0"]), ": enforcing"),
        2
    );
    assert_eq!(count(&plugin("version", 1, &["1 of 3 nodes did not answer: node-0"]), "UNKNOWN"), 1);

    let bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
    let mut binding = get(&format!("{bindings}/podfence"));
    API.request("DELETE", &format!("{bindings}/podfence"), &Value::Null);
    binding["metadata"]["resourceVersion"].take();
    let _restore = Defer(|| _ = API.request("POST", bindings, &binding));
    let doctor = json(&plugin("doctor -o json", 1, &["3 of 3 nodes failed a check or did not answer"]));
    assert_eq!(of_nodes(&doctor, "/checks/0/status"), json!([null, "ok", "ok"]));
    let errors = [0, 1].map(|node| text(&doctor["nodes"][node]["error"]));
    assert!(errors[0].contains("no running agent") && errors[1].contains("see rbac"), "{doctor}");
}
