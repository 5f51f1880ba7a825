//! Ends that are given by labels, by a name in the cluster's DNS, or by an address that no pod has.

use crate::{podfence, policy, shop};

#[test]
fn labels_mean_the_pods_that_have_them_or_else_one_that_would() {
    shop("explain shop/app=cart shop/app=cache -p 6379", "")
        .says(0, &["shop/Deployment/cart -> shop/Deployment/cache"]);
    shop("explain app=catalog app=cache -p 6379 -n shop", "").says(1, &[]);

    let from = "{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ops}}, \
        podSelector: {matchLabels: {example.com/job: backup, tier: night}}}";
    let files = policy(
        "bank/db",
        &format!("podSelector: {{}}, ingress: [{{from: [{from}], ports: [{{port: 5432}}]}}]"),
    );
    podfence("explain ops/example.com/job=backup,tier=night bank/app=db -p 5432 -f -", &files)
        .says(0, &["ops/example.com/job=backup,tier=night -> bank/app=db", "with these labels alone"]);
    let command = "explain ops/example.com/job=backup bank/app=db -p 5432 -f -";
    let fix =
        podfence(&format!("{command} -o json"), &files).says(1, &["tier=night"]).json()["fix"].to_string();
    podfence(command, &format!("{files}---\n{fix}")).says(0, &[]);

    let tests = "[{from: shop/app=new, to: shop/app=db, port: 5432, expect: denied}]";
    podfence("test - -f examples/shop", tests).says(0, &["1 passed"]);
    for (end, cause) in [
        ("shop/app=a,app=b", "given twice"),
        ("shop/app!=a", "is not a label"),
        ("shop/app=a,b", "is not a label"),
        ("Shop/app=a", "not the name of a namespace"),
    ] {
        shop(&format!("explain {end} shop/db -p 1"), "").says(2, &[cause]);
    }
}

#[test]
fn a_named_port_of_a_pod_that_is_not_there_is_a_guess() {
    let files = policy("bank/db", "podSelector: {}, ingress: [{ports: [{port: sql}]}]");
    assert_eq!(
        podfence("explain 203.0.113.1 bank/app=db -p 5432 -f - -o json", &files).json()["guess"],
        true
    );
}

#[test]
fn a_service_goes_by_its_names_in_dns() {
    for name in ["web.shop", "web.shop.svc", "Web.shop.svc.cluster.local.", "web.shop.svc.k8s.example"] {
        shop(&format!("explain edge/proxy {name}"), "").says(0, &["-> shop/Deployment/web on TCP/8080"]);
    }
    shop("explain shop/catalog db-0.db.shop.svc -p 5432", "").says(0, &["-> shop/db-0"]);
    shop("explain edge/proxy web.shop. -p 80", "").says(1, &["a public address"]);
    shop("explain edge/proxy wbe.shop -p 80", "").says(1, &["no Service of the namespace shop"]);
}

#[test]
fn an_allowed_source_that_cannot_reach_dns_is_told_so() {
    let to_pods = |more: &str| {
        policy(
            "bank/out",
            &format!(
                "podSelector: {{}}, policyTypes: [Egress], egress: [{{to: [{{podSelector: {{}}}}]}}{more}]"
            ),
        )
    };
    let command = "explain bank/app=web bank/app=db -p 5432 -f -";
    podfence(command, &to_pods(""))
        .says(0, &["cannot reach DNS", "denied on egress by NetworkPolicy bank/out"]);
    assert!(
        !podfence(command, &to_pods(", {ports: [{port: 53, protocol: UDP}]}"))
            .says(0, &[])
            .out
            .contains("DNS")
    );
}

#[test]
fn blocks_of_several_policies_are_taken_together() {
    let from = |name: &str, cidr: &str| {
        policy(
            &format!("bank/{name}"),
            &format!("podSelector: {{}}, ingress: [{{from: [{{ipBlock: {{cidr: {cidr}}}}}]}}]"),
        )
    };
    let answer = |files: &str| {
        let answer =
            podfence("explain a=1 bank/app=db -p 1 -f - --pod-cidrs 10.42.0.0/16 -o json", files).json();
        format!("{} {}", answer["verdict"], answer["guess"])
    };
    assert_eq!(answer(&from("low", "10.42.0.0/17")), r#""denied" true"#);
    assert_eq!(
        answer(&(from("low", "10.42.0.0/17") + &from("high", "10.42.128.0/17"))),
        r#""allowed" false"#
    );
}

#[test]
fn a_typo_in_labels_or_a_services_name_passes_no_test() {
    for (from, to) in [
        ("shop/app=wbe", "shop/db"),
        ("shop/pap=web", "shop/db"),
        ("shpo/app=web", "shop/db"),
        ("shop/web", "bd.shop"),
    ] {
        let tests = format!("[{{from: {from}, to: {to}, port: 5432, expect: denied}}]");
        podfence("test - -f examples/shop", &tests).says(2, &["may be a typo"]);
    }
    shop("explain shop/web cache-0.db.shop.svc -p 1", "").says(2, &["no Service or pod"]);
}

const BANK: &str = "
{kind: Deployment, metadata: {name: db, namespace: bank}, spec: {template: {metadata: {labels: {app: db}}}}}
---
{kind: Service, metadata: {name: db, namespace: bank}, spec: {selector: {app: db}, ports: [{port: 80, targetPort: 8080}]}}
";

#[test]
fn a_headless_service_translates_no_port() {
    let files = BANK.to_owned() + &policy("bank/db", "podSelector: {}, ingress: [{ports: [{port: 8080}]}]");
    podfence("explain a=1 db.bank -p 80 -f -", &files).says(0, &[]);
    let headless = files.replace("spec: {selector", "spec: {clusterIP: None, selector");
    podfence("explain a=1 db.bank -p 80 -f -", &headless).says(1, &[]);
    podfence("explain a=1 db.bank -p 8080 -f -", &headless).says(0, &[]);
}

#[test]
fn the_fix_for_a_services_name_allows_dns() {
    let files = BANK.to_owned() + &policy("bank/out", "podSelector: {}, policyTypes: [Egress]");
    let command = "explain bank/app=web db.bank -f -";
    let fix =
        podfence(&format!("{command} -o json"), &files).says(1, &["cannot reach DNS"]).json()["fix"].clone();
    assert!(!podfence(command, &format!("{files}---\n{fix}")).says(0, &[]).out.contains("DNS"));
}
