use serde_json::json;

use crate::{podfence, policy, shop};

const PODS: &str = "
{kind: Pod, metadata: {name: a, labels: {app: a}}, spec: {nodeName: n}, status: {podIPs: [{ip: 10.0.0.2}, {ip: 'fd00::2'}]}}
---
{kind: Pod, metadata: {name: b, labels: {app: b}}, spec: {nodeName: n, containers: [{ports: [{name: web, containerPort: 8080}]}]}, status: {podIPs: [{ip: 10.0.0.3}, {ip: 'fd00::3'}]}}
---
{kind: Pod, metadata: {name: host, labels: {app: a}}, spec: {nodeName: m, hostNetwork: true}, status: {podIP: 192.168.0.2}}
---
{kind: Node, metadata: {name: n}, status: {addresses: [{type: InternalIP, address: 192.168.0.1}]}}
---
{kind: Node, metadata: {name: m}, status: {addresses: [{type: InternalIP, address: 192.168.0.2}]}}
---
{kind: Service, metadata: {name: front}, spec: {clusterIP: 10.96.0.5, externalTrafficPolicy: Local, selector: {app: b}, ports: [{port: 80, targetPort: web, nodePort: 30080}]}}
---
{kind: Service, metadata: {name: api}, spec: {ports: [{name: https, port: 443}]}}
---
{kind: EndpointSlice, metadata: {name: api, labels: {kubernetes.io/service-name: api}}, endpoints: [{addresses: [192.168.0.1]}], ports: [{name: https, port: 6443}]}
---
{kind: Service, metadata: {name: far}, spec: {type: ExternalName, externalName: example.com}}
";

fn with_ingress(rules: &str) -> String {
    format!(
        "{PODS}{}",
        policy("default/b", &format!("podSelector: {{matchLabels: {{app: b}}}}, ingress: [{rules}]"))
    )
}

#[test]
fn each_end_names_its_rule_with_file_and_line() {
    let run = shop("explain shop/deploy/checkout shop/sts/db --port postgres -o json", "");
    let answer = run.says(0, &[]).json();
    let (path, rule) = (&answer["paths"][0], &answer["paths"][0]["ingress"]["policies"][0]);
    assert_eq!(
        (&answer["verdict"], &path["port"], &path["families"]),
        (&json!("allowed"), &json!("TCP/5432"), &json!(["IPv4", "IPv6"]))
    );
    assert_eq!(
        *rule,
        json!({"kind": "NetworkPolicy", "namespace": "shop", "name": "db", "field": "spec.ingress[0].from[1]", "file": "examples/shop/policies.yaml", "line": 10})
    );
    assert_eq!(path["egress"]["policies"][0]["field"], "spec.egress[1].to[0]");
    shop("explain shop/web 169.254.0.1 -p 80", "").says(
        1,
        &["denied by ClusterNetworkPolicy platform spec.egress[1].to[0].networks[0] \"link-local\""],
    );
}

#[test]
fn a_denial_names_the_label_or_port_that_missed_and_its_printed_fix_allows_it() {
    for (rules, miss) in [
        (
            "{from: [{podSelector: {matchLabels: {app: other}}}, {podSelector: {matchLabels: {app: aa}}}]}",
            ["from[1]", "label: wants app=aa, found app=a"],
        ),
        (
            "{from: [{podSelector: {matchLabels: {app: aa}}}]}, {from: [{podSelector: {}}], ports: [{port: 1}, {port: 8081}]}",
            ["ingress[1].ports[1]", "found TCP/8080"],
        ),
        (
            "{from: [{namespaceSelector: {matchLabels: {team: x}}}]}",
            ["from[0]", "namespace-label: wants team=x, found no team"],
        ),
        ("{ports: [{port: http}]}", ["ports[0]", "TCP/http (which the destination does not name)"]),
    ] {
        let files = with_ingress(rules);
        let run = podfence("explain a b --port 8080/tcp -f -", &files);
        let fix = run.says(1, &miss).out.split_once("\n\n").unwrap().1;
        podfence("explain a b --port 8080/tcp -f -", &format!("{files}{fix}")).says(0, &["allow-b-ingress"]);
        podfence("explain a b --port 8079/tcp -f -", &format!("{files}{fix}")).says(1, &[]);
    }
}

#[test]
fn services_and_node_ports_are_followed_to_their_backends() {
    let (right, wrong) =
        (with_ingress("{ports: [{port: 8080}]}"), with_ingress("{ports: [{port: 80}, {port: 30080}]}"));
    for ends in [
        "a front",
        "a default/svc/front -p 80",
        "a 10.96.0.5 -p 80",
        "203.0.113.1 node/n -p 30080",
        "203.0.113.1 192.168.0.1 -p TCP/30080",
    ] {
        podfence(&format!("explain {ends} -f -"), &right).says(0, &["-> default/Pod/b on TCP/8080"]);
        podfence(&format!("explain {ends} -f -"), &wrong).says(1, &["-> default/Pod/b on TCP/8080"]);
    }
    podfence("explain a api -f -", PODS).says(0, &["-> node/n on TCP/6443"]);
    podfence("explain b front -f -", &wrong).says(0, &["keeps a pod from itself"]);
}

#[test]
fn a_node_reaches_only_its_own_pods_and_no_selector_matches_the_hosts_network() {
    let files = with_ingress("{from: [{podSelector: {matchLabels: {app: a}}}]}");
    for (source, code) in [("n", 0), ("192.168.0.1", 0), ("a", 0), ("m", 1), ("host", 1)] {
        podfence(&format!("explain {source} b -p 1 -f -"), &files).says(code, &[]);
    }
}

#[test]
fn a_verdict_that_depends_on_the_family_or_the_pod_is_partly() {
    let files = with_ingress("{from: [{ipBlock: {cidr: 10.0.0.0/8}}]}");
    podfence("explain a b -p 1 -f -", &files)
        .says(1, &["partly allowed", "allowed: default/Pod/a -> default/Pod/b on TCP/1 over IPv4"]);
    podfence("explain a b -p 1 -f - --family ipv4", &files).says(0, &[]);
    let first = policy(
        "shop/first",
        "podSelector: {matchLabels: {apps.kubernetes.io/pod-index: '0'}}, ingress: [{}]",
    );
    shop("explain 203.0.113.1 shop/sts/db -p 1", &first)
        .says(1, &["allowed: 203.0.113.1 -> shop/db-0", "denied: 203.0.113.1 -> shop/db-1"]);
    shop("explain 203.0.113.1 shop/db-0 -p 1", &first).says(0, &[]);
}

#[test]
fn a_block_matches_a_pod_with_no_address_only_if_it_is_sure_to() {
    let files = |cidr| {
        format!(
            "{{kind: Pod, metadata: {{name: a}}}}\n---\n{{kind: Pod, metadata: {{name: b}}}}\n{}",
            policy("default/p", &format!("ingress: [{{from: [{{ipBlock: {{cidr: {cidr}}}}}]}}]"))
        )
    };
    podfence("explain a b -p 1 -f -", &files("0.0.0.0/0")).says(0, &[]);
    podfence("explain a b -p 1 -f -", &files("0.0.0.0/0, except: [169.254.169.254/32]")).says(0, &[]);
    podfence("explain a b -p 1 -f -", &files("'::/0'")).says(1, &["partly allowed"]);
    let is_guess =
        |cidr| podfence("explain a b -p 1 -f - -o json", &files(cidr)).says(1, &[]).json()["guess"] == true;
    assert!(is_guess("10.0.0.0/8") && !is_guess("203.0.113.0/24"));
    podfence("explain a b -p 1 -f -", &files("10.0.0.0/8")).says(1, &["--pod-cidrs can settle that"]);
    podfence("explain a b -p 1 -f - --pod-cidrs 10.42.0.0/16", &files("10.0.0.0/8")).says(0, &[]);
    assert!(
        !podfence("explain a b -p 1 -f - --pod-cidrs 172.16.0.0/16", &files("10.0.0.0/8"))
            .says(1, &[])
            .out
            .contains("settle")
    );
}

#[test]
fn an_audited_policy_changes_no_verdict_unless_that_is_asked_for() {
    let files = with_ingress("")
        .replace("name: b}, spec: {podS", "name: b, annotations: {podfence/audit: 'true'}}, spec: {podS");
    podfence("explain a b -p 1 -f -", &files)
        .says(0, &["ingress would be denied if the audited default/b were enforced"]);
    podfence("explain a b -p 1 -f - --include-audited", &files).says(1, &[]);
}

#[test]
fn a_question_that_cannot_be_answered_exits_2_and_says_why() {
    for (ends, cause) in [
        (
            "a default/bb -p 1",
            "there is no pod, workload or Service \"bb\" in the namespace \"default\", which has Pod/b",
        ),
        ("a b", "a port is needed"),
        ("a b -p 0", "neither a port number"),
        ("a b -p 80/http", "names none of tcp, udp and sctp"),
        ("a b -p sql", "has no container port named sql"),
        ("a front -p 8080", "has no port TCP/8080: it has TCP/80"),
        ("a far -p 1", "is only a name for example.com"),
        ("a m -p 30080", "traffic policy is Local"),
        ("front a -p 1", "opens no connection"),
        ("a 10.0.0.0/8 -p 1", "is a range"),
        ("10.0.0.2 fd00::3 -p 1", "no address family in common"),
    ] {
        podfence(&format!("explain {ends} -f -"), PODS).says(2, &[cause]);
    }
}

#[test]
fn the_fix_serves_all_the_pods_of_a_workload_and_no_other() {
    let pod = |name: &str, owner: &str, labels: &str| {
        format!(
            "---\n{{kind: Pod, metadata: {{name: {name}, labels: {{{labels}}}, ownerReferences: [{{kind: {owner}, name: {}, controller: true}}]}}}}\n",
            &name[..2]
        )
    };
    let files = [
        pod("db-0", "StatefulSet", "app: db, role: primary"),
        pod("db-1", "StatefulSet", "app: db, role: replica"),
        pod("mi-x", "Job", "job-name: mi"),
        pod("no-x", "DaemonSet", ""),
        pod("we-x", "DaemonSet", "app: web"),
        policy("default/closed", ""),
    ]
    .concat();
    for source in ["mi", "no"] {
        let run = podfence(&format!("explain {source} db -p 1 -f -"), &files);
        let fixed = format!("{files}{}", run.says(1, &[]).out.split_once("\n\n").unwrap().1);
        podfence(&format!("explain {source} db -p 1 -f -"), &fixed).says(0, &[]);
        podfence("explain we db -p 1 -f -", &fixed).says(1, &[]);
    }
}

#[test]
fn a_host_port_is_followed_to_its_pod() {
    let files = with_ingress("{ports: [{port: 81}]}")
        .replace("containerPort: 8080", "containerPort: 8080, hostPort: 81");
    podfence("explain a n -p 81 -f -", &files).says(1, &["-> default/Pod/b on TCP/8080"]);
    podfence("explain a m -p 81 -f -", &files).says(0, &["-> node/m on TCP/81"]);
}
