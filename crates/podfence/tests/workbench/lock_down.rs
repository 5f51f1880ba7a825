//! `suggest`, from a namespace's default deny to the policies that its flows need.

use serde_json::{Value, json};

use crate::{Run, podfence};

const BANK: &str = "
{kind: Node, metadata: {name: n}, spec: {podCIDRs: [10.42.0.0/24]}}
---
{kind: Pod, metadata: {namespace: bank, name: web, labels: {app: web}}, spec: {nodeName: m}, status: {podIP: 10.42.1.5}}
---
{kind: Pod, metadata: {namespace: bank, name: db, labels: {app: db}}, spec: {nodeName: m, containers: [ports: [containerPort: 50051]]}, status: {podIP: 10.42.1.6}}
";
const LABELLED: &str = "---\n{kind: Namespace, metadata: {name: bank, labels: {podfence/enforce: 'true'}}}\n";

fn locked_down() -> String {
    BANK.to_owned() + &podfence("suggest -n bank --lock-down -f -", BANK).says(0, &[]).out
}

fn pod(name: &str) -> Value {
    json!({"address": "10.42.0.9", "namespace": "bank", "pod": name})
}

fn flow(direction: &str, source: Value, destination: Value, port: u16) -> Value {
    json!({"direction": direction, "source": source, "destination": destination, "protocol": "TCP", "port": port})
}

fn suggest(files: &str, flows: &[Value]) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, String::from_iter(flows.iter().map(|flow| format!("{flow}\n")))).unwrap();
    podfence(&format!("suggest {} -f -", file.path().display()), files)
}

fn code(files: &str, ends: &str) -> i32 {
    podfence(&format!("explain {ends} -n bank -f -"), files).code
}

#[test]
fn one_label_enforces_the_default_deny_and_its_drafts() {
    let drafts = suggest(&locked_down(), &[flow("egress", pod("web"), pod("db"), 5432)]);
    let all = locked_down() + &drafts.says(0, &["podfence/audit: namespace"]).out;
    let ends = ["web db -p 5432", "web db -p 5433", "db web -p 80", "web kube-system/k8s-app=kube-dns -p 53"];
    assert_eq!(ends.map(|ends| code(&all, ends)), [0; 4]);
    assert_eq!(ends.map(|ends| code(&(all.clone() + LABELLED), ends)), [0, 1, 1, 0]);
    podfence("suggest -n bank --lock-down -f -", &(BANK.to_owned() + LABELLED))
        .says(2, &["enforced at once"]);
    podfence("suggest --lock-down -f -", BANK).says(2, &["give -n"]);
}

#[test]
fn a_second_run_takes_nothing_away() {
    let run = |files: &str, port| suggest(files, &[flow("egress", pod("web"), pod("db"), port)]).out;
    let (first, second) = (run(&locked_down(), 1), run(&locked_down(), 2));
    assert_eq!(first, run(&locked_down(), 1));
    // Two definitions of one name would be an error.
    let all = [&locked_down(), &first, &first, &second, LABELLED].concat();
    assert_eq!(["web db -p 1", "web db -p 2", "web db -p 3"].map(|ends| code(&all, ends)), [0, 0, 1]);
    assert_eq!(run(&all, 1), "# No policy to add.\n");
}

#[test]
fn a_reply_is_no_request() {
    let host = json!({"address": "203.0.113.7"});
    for (destination, port, is_drafted) in [
        (pod("db"), 41234, false),
        (pod("db"), 50051, true),
        (pod("db"), 20000, false),
        (pod("db"), 80, true),
        (host.clone(), 2000, false),
        (host, 443, true),
    ] {
        for (key, value) in [("mayBeReply", json!(true)), ("cause", json!("revoked"))] {
            let mut record = flow("egress", pod("web"), destination.clone(), port);
            suggest(&locked_down(), std::slice::from_ref(&record)).says(0, &[&format!("port: {port}")]);
            record[key] = value;
            let run = suggest(&locked_down(), &[record]);
            assert_eq!((run.code == 0, run.out.contains("port:")), (is_drafted, is_drafted), "{port}");
        }
    }
}

#[test]
fn a_draft_for_a_tunnel_is_commented_out() {
    let run = suggest(&locked_down(), &[flow("ingress", json!({"address": "10.42.0.0"}), pod("web"), 80)]);
    run.says(1, &["admits all node-port traffic", "#> kind: NetworkPolicy"]);
    let with = |drafts: &str| code(&[&locked_down(), drafts, LABELLED].concat(), "10.42.0.0 web -p 80");
    assert_eq!([with(&run.out), with(&run.out.replace("\n#> ", "\n"))], [1, 0]);
}

#[test]
fn the_address_of_a_pod_that_has_gone_is_never_drafted() {
    let remote = flow("ingress", json!({"address": "10.42.0.9"}), pod("db"), 5432);
    assert!(
        !suggest(&locked_down(), std::slice::from_ref(&remote))
            .says(1, &["does not name"])
            .out
            .contains("ipBlock")
    );
    let reused = flow("ingress", json!({"address": "10.42.1.5"}), pod("db"), 5432);
    suggest(&locked_down(), &[reused]).says(1, &["# Note: 1 flow left out", "No policy to add"]);
    let both = suggest(&locked_down(), &[remote, flow("egress", pod("web"), pod("db"), 5432)]);
    assert!(!both.says(0, &["app: web"]).out.contains("ipBlock"));
}

#[test]
fn an_audit_changes_nothing_that_is_enforced() {
    let other = "---\n{kind: Pod, metadata: {namespace: mon, name: prom, labels: {app: prom}}}\n";
    let prom = json!({"address": "10.42.0.8", "namespace": "mon", "pod": "prom"});
    let audited = |mut record: Value| {
        record["verdict"] = "audit".into();
        [record]
    };
    let closed = locked_down() + other + &crate::policy("mon/closed", "podSelector: {}");
    suggest(&closed, &audited(flow("egress", pod("web"), prom.clone(), 9090)))
        .says(1, &["denies it already", "No policy to add"]);

    let stale = suggest(&(locked_down() + other), &audited(flow("egress", prom, pod("web"), 80))).out;
    assert_eq!(code(&(locked_down() + other + &stale), "mon/prom 203.0.113.7 -p 53"), 0);
}

#[test]
fn a_later_draft_goes_back_to_audit_with_the_rest() {
    let later = suggest(&(locked_down() + LABELLED), &[flow("egress", pod("web"), pod("db"), 1)]).out;
    assert_eq!(code(&(locked_down() + &later + LABELLED), "web db -p 1"), 0);
    assert_eq!(code(&(locked_down() + &later), "web db -p 2"), 0);
}

#[test]
fn a_policy_that_the_label_leaves_audited_is_named() {
    let tried = crate::policy("bank/tried", "podSelector: {}")
        .replace("name: tried", "name: tried, annotations: {podfence/audit: 'true'}");
    podfence("suggest -n bank --lock-down -f -", &(BANK.to_owned() + &tried))
        .says(0, &["what bank/tried allows gets no draft"]);
    suggest(&(locked_down() + &tried), &[]).says(0, &["what bank/tried allows", "no flow to draft from"]);
}
