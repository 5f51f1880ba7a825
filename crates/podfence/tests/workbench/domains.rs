//! Domain names in each command, on the shop with the example that allows some.

use std::fs;

use serde_json::json;

use crate::{Run, podfence, policy, shop};

const EXAMPLE: &str = include_str!("../../../../manifests/examples/allow-domains.yaml");

/// The example, for the namespace `shop`.
fn example() -> String {
    EXAMPLE.replace("{egress: by-name}", "{kubernetes.io/metadata.name: shop}")
}

fn admin(name: &str, priority: u16, egress: &str) -> String {
    format!(
        "---\n{{apiVersion: policy.networking.k8s.io/v1beta1, kind: ClusterNetworkPolicy, metadata: {{name: {name}}}, \
         spec: {{tier: Admin, priority: {priority}, subject: {{namespaces: {{}}}}, egress: [{egress}]}}}}\n"
    )
}

fn accept(names: &str, port: u16) -> String {
    format!(
        "{{action: Accept, to: [{{domainNames: [{names}]}}], protocols: [{{tcp: {{destinationPort: {{number: {port}}}}}}}]}}"
    )
}

/// Runs a line in which `OTHER` is a file that holds `other`.
fn with_file(line: &str, other: &str, change: &str) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, other).unwrap();
    shop(&line.replace("OTHER", file.path().to_str().unwrap()), change)
}

fn fix_of(run: &Run) -> &str {
    run.out.split_once("deny nothing:\n").unwrap_or_else(|| panic!("{}{}", run.out, run.err)).1
}

#[test]
fn explain_cites_the_name_that_matches_and_states_what_it_assumes() {
    let line = EXAMPLE.lines().position(|line| line.contains("*.cdn")).unwrap() + 1;
    shop("explain shop/web A.b.CDN.example.com. -p 443", &example()).says(
        0,
        &[
            "allowed: shop/Deployment/web -> a.b.cdn.example.com on TCP/443",
            &format!("spec.egress[3].to[0].domainNames[1] \"names\" (standard input:{line})"),
            "dns      allowed by ClusterNetworkPolicy platform",
            "is taken to have a public address",
            "it would be denied, because of ClusterNetworkPolicy allow-domains spec.egress[2]",
        ],
    );
    let answer = shop("explain shop/web api.example.com -p 443 -o json", &example()).json();
    assert_eq!([&answer["verdict"], &answer["guess"]], [&json!("allowed"), &json!(false)]);
    assert_eq!(answer["paths"][0]["dns"]["allowed"], true);
    shop("explain shop/web 203.0.113.7 -p 443", &example())
        .says(1, &["once the pod has been given this address"]);
}

#[test]
fn explain_names_the_nearest_miss_and_its_fix_works() {
    let passed = admin(
        "names",
        20,
        &format!("{}, {{action: Pass, to: [{{networks: [0.0.0.0/0]}}]}}", accept("'*.example.com'", 443)),
    );
    for (question, change, said) in [
        (
            "cdn.example.com -p 443",
            example(),
            "name: wants *.cdn.example.com (the star needs a label), found cdn.example.com",
        ),
        ("api.example.com -p 80", example(), "port: wants TCP/443, found TCP/80"),
        (
            "example.org -p 443",
            example(),
            "the draft also comes before the Deny of allow-domains spec.egress[2]",
        ),
        ("example.com -p 443", admin("names", 20, &accept("'*.example.com'", 443)), "wants *.example.com"),
        ("badexample.com -p 443", passed, "to outrank the Pass of names"),
        ("*.example.com -p 443", String::new(), "priority: 1000"),
    ] {
        let line = format!("explain shop/web {question}");
        let denied = shop(&line, &change);
        shop(&line, &format!("{change}{}", fix_of(denied.says(1, &[said, "domainNames"])))).says(0, &[]);
    }
    let baseline = admin("names", 20, &accept("example.com", 443)).replace("Admin", "Baseline");
    shop("explain shop/web example.com -p 443", &baseline)
        .says(1, &["matches the name, but an earlier rule or tier decides"]);
}

#[test]
fn a_name_is_denied_to_a_pod_that_cannot_look_it_up() {
    let line = "explain shop/web api.example.com -p 443";
    let without_dns = admin("platform", 10, &accept("api.example.com", 443));
    let closed_server = example() + &policy("kube-system/closed", "podSelector: {}, policyTypes: [Ingress]");
    for (change, end) in [(&without_dns, "denied on egress"), (&closed_server, "denied on ingress")] {
        let denied = shop(line, change);
        denied.says(1, &["denied: shop/Deployment/web", "the pod cannot look the name up", end]);
        shop(line, &format!("{change}{}", fix_of(&denied))).says(0, &[]);
        shop("lint", change).says(1, &["domain-without-dns"]);
    }
    shop("lint", &without_dns).says(1, &["see dns-blocked at NetworkPolicy shop/web"]);
    let cached = without_dns + &admin("cache", 11, "{action: Accept, to: [{networks: [169.254.20.10/32]}]}");
    assert_eq!(shop(&format!("{line} -o json"), &cached).says(0, &["--dns-servers"]).json()["guess"], true);
    let on_host = "---\n{apiVersion: v1, kind: Pod, metadata: {namespace: kube-system, name: dns, labels: {k8s-app: kube-dns}},
      spec: {hostNetwork: true, containers: [{name: dns}]}, status: {podIP: 192.0.2.1}}\n";
    let to_host = admin("host", 9, "{action: Accept, to: [{networks: [192.0.2.1/32]}]}");
    let answer = shop(&format!("{line} -o json"), &format!("{}{to_host}{on_host}", example()));
    assert_eq!(answer.says(0, &["on the host's network"]).json()["guess"], true);
}

#[test]
fn a_verdict_that_rests_on_the_address_is_a_guess_and_one_family_is_partly() {
    let ask = |change: &str| {
        let answer = shop("explain shop/web api.example.com -p 443 -o json", change).json();
        (answer["verdict"].as_str().unwrap().to_string(), answer["guess"] == true)
    };
    let deny =
        |cidrs| example() + &admin("early", 20, &format!("{{action: Deny, to: [{{networks: [{cidrs}]}}]}}"));
    assert_eq!(ask(&deny("203.0.113.0/24")), ("allowed".into(), true));
    assert_eq!(ask(&deny("0.0.0.0/0")), ("partly".into(), false));
    assert_eq!(ask(&deny("0.0.0.0/1, 128.0.0.0/1, '::/0'")), ("denied".into(), false));
    let blocks =
        "{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}}, {ipBlock: {cidr: '::/0', except: ['fc00::/7']}}";
    assert_eq!(ask(&policy("shop/out", &format!("egress: [{{to: [{blocks}]}}]"))), ("allowed".into(), false));

    let cases = "- {from: shop/web, to: api.example.com, port: 443, expect: allowed}\n\
                 - {from: shop/web, to: example.com, port: 443, expect: denied}";
    with_file("test OTHER", cases, &example()).says(0, &["2 passed"]);
    with_file("test OTHER", cases, &deny("203.0.113.0/24"))
        .says(2, &["is taken to be outside the block of", "1 passed"]);
}

#[test]
fn what_is_no_outside_name_keeps_its_meaning_or_is_refused() {
    let dotted = "{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: api.example.com}}";
    shop("explain web api.example.com -p 443 -n shop", dotted).says(1, &["-> shop/Pod/api.example.com"]);
    for (ends, said) in [
        ("api.example.com shop/web -p 80", "a domain name cannot be a source"),
        ("edge/proxy wbe.shop.svc.cluster.local -p 80", "no Service or pod with the name wbe.shop.svc"),
        ("edge/proxy *.svc.cluster.local -p 80", "no Service or pod with the name"),
        ("shop/web https://example.com -p 443", "no scheme, port or path"),
        ("shop/web example.com:443 -p 443", "no scheme, port or path"),
        ("shop/web 10.0.0.256 -p 443", "there is no pod, workload or Service"),
        ("shop/web example.com -p https", "give the number"),
        ("shop/web example.com", "a port is needed"),
    ] {
        shop(&format!("explain {ends}"), "").says(2, &[said]);
    }
}

#[test]
fn reach_and_graph_have_each_pattern_as_a_destination() {
    let listed = shop("reach -o json", &example()).json();
    let from = json!({"namespace": "shop", "kind": "Deployment", "name": "web"});
    let row = json!({"from": from, "to": {"domainName": "*.cdn.example.com"}, "ports": ["TCP/443"]});
    assert!(listed["connections"].as_array().unwrap().contains(&row), "{listed}");
    shop("reach -o csv", &example()).says(0, &["shop/Deployment/web,api.example.com,TCP/443,false,false"]);
    assert!(!shop("reach -n edge", &example()).says(0, &[]).out.contains("example.com"));
    for view in ["connections", "declarations"] {
        let parts = ["\"DomainName/*.cdn.example.com\"", "spec.egress[3].to[0].domainNames[1]"];
        assert!(
            !shop(&format!("graph --view {view} -o json"), &example())
                .says(0, &parts)
                .out
                .contains("unsupported")
        );
        for format in ["dot", "mermaid", "html"] {
            shop(&format!("graph --view {view} -o {format}"), &example()).says(0, &["api.example.com"]);
        }
    }
}

#[test]
fn diff_shows_names_and_ports_that_change_and_not_how_the_rules_are_arranged() {
    let private = "{action: Deny, to: [{networks: [10.99.0.0/16]}]}";
    let (one, other) = (accept("a.example.com", 443), accept("'*.b.example.com'", 443));
    let both = accept("a.example.com, '*.b.example.com'", 443);
    let old = admin("names", 20, &format!("{private}, {both}"));
    let compare = |rules: String| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &old).unwrap();
        podfence(
            &format!("diff {} - -f examples/shop -n edge", file.path().display()),
            &admin("names", 20, &rules),
        )
    };
    compare(format!("{private}, {other}, {one}, {}", accept("c.b.example.com", 443)))
        .says(0, &["No connection changes"]);
    compare(format!("{private}, {other}, {}", accept("a.example.com", 80))).says(
        1,
        &["+ edge/Deployment/proxy -> a.example.com on TCP/80\n- edge/Deployment/proxy -> a.example.com on TCP/443\n1 "],
    );
    compare(format!("{private}, {one}, {}", accept("c.b.example.com", 443)))
        .says(1, &["- edge/Deployment/proxy -> *.b.example.com on TCP/443\n0 connections opened, 1 closed"]);
    compare(format!("{one}, {private}, {other}"))
        .says(1, &["+ edge/Deployment/proxy -> a.example.com on TCP/443 (partly)"]);
}

#[test]
fn suggest_drafts_names_and_falls_back_to_the_address_or_a_selector() {
    let source =
        json!({"address": "10.42.0.9", "namespace": "shop", "pod": "gone", "workload": "Deployment/web"});
    let record = |destination| {
        format!(
            "{}\n",
            json!({"direction": "egress", "source": source, "destination": destination, "protocol": "TCP", "port": 443})
        )
    };
    let names =
        ["api.example.com", "*.cdn.example.com", "intranet", "a_.example.com", "web.shop.svc.cluster.local"];
    let outside =
        (1..).zip(names).map(|(host, name)| json!({"address": format!("203.0.113.{host}"), "name": name}));
    let pod = json!({"address": "10.42.0.8", "namespace": "shop", "workload": "Deployment/cart", "name": "cart.example.com"});
    let records = String::from_iter(outside.chain([pod]).map(record));
    let drafted = podfence("suggest -f examples/shop -o json", &records);
    drafted.says(0, &["203.0.113.3/32", "203.0.113.4/32", "203.0.113.5/32", "\"app\": \"cart\""]);
    assert_eq!(
        drafted.json()["items"][0]["spec"]["egress"][0]["to"],
        json!([{"domainNames": ["*.cdn.example.com", "api.example.com"]}])
    );
    let yaml = podfence("suggest -f examples/shop", &records).out;
    shop("explain shop/web x.cdn.example.com -p 443", &yaml).says(0, &[]);
    shop("explain shop/web 203.0.113.1 -p 443", &yaml).says(1, &[]);
}
