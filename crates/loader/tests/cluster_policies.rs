//! ClusterNetworkPolicy from manifests to verdicts, and the examples that ship with podfence.

use std::{net::IpAddr, path::Path};

use fixtures::{
    Pod, cluster_policy, lan_addresses, model, namespace, node, node_addresses, parse, pod_addresses, policy,
};
use podfence_loader::{Loader, Manifests, load};
use policy::{Cluster, Decision, Flow, Protocol};
use serde_json::{Value, json};

type Host = [IpAddr; 2];

fn flow(from: Host, to: Host, family: usize, port: (Protocol, u16)) -> Flow {
    Flow::new(from[family], to[family], Some(port))
}

fn ends(cluster: &Cluster, from: Host, to: Host, port: u16) -> [String; 2] {
    let verdict = cluster.evaluate(&flow(from, to, 0, (Protocol::Tcp, port)));
    [verdict.egress, verdict.ingress].map(|end| match end {
        Decision::Allowed(origin) => format!("allowed by {origin}"),
        Decision::Denied(origin) => format!("refused by {origin}"),
        other => format!("{other:?}").split('(').next().unwrap().to_lowercase(),
    })
}

fn wide(name: &str, tier: &str, priority: u16, direction: &str, rules: Value) -> Value {
    cluster_policy(
        name,
        json!({"tier": tier, "priority": priority, "subject": {"namespaces": {}}, direction: rules}),
    )
}

fn from_all(action: &str, port: u16) -> Value {
    json!({"action": action, "from": [{"namespaces": {}}], "protocols": [{"tcp": {"destinationPort": {"number": port}}}]})
}

fn two_pods(policies: &[Value]) -> (Cluster, Host, Host) {
    let fixed = [
        namespace("a", json!({})),
        node(0),
        node(1),
        Pod::new("a/server", 0, 2).port("dns", "UDP", 53).0,
        Pod::new("a/client", 0, 3).0,
    ];
    (model(fixed.iter().chain(policies)), pod_addresses(0, 3), pod_addresses(0, 2))
}

#[test]
fn tiers_priorities_names_and_rules_are_taken_in_order() {
    let mut policies = vec![
        wide(
            "z",
            "Admin",
            1,
            "ingress",
            json!([from_all("Accept", 1), from_all("Deny", 1), from_all("Pass", 3)]),
        ),
        wide(
            "b",
            "Admin",
            2,
            "ingress",
            json!([from_all("Deny", 1), from_all("Accept", 2), from_all("Deny", 3)]),
        ),
        wide("a", "Admin", 2, "ingress", json!([from_all("Deny", 2)])),
        wide(
            "c",
            "Baseline",
            0,
            "ingress",
            json!([from_all("Deny", 1), from_all("Deny", 3), from_all("Pass", 4)]),
        ),
        wide("d", "Baseline", 9, "ingress", json!([from_all("Deny", 4)])),
    ];
    let verdicts = |policies: &[Value]| {
        let (cluster, client, server) = two_pods(policies);
        [1, 2, 3, 4].map(|port| ends(&cluster, client, server, port)[1].replace(" spec.ingress", ""))
    };
    assert_eq!(verdicts(&policies), ["allowed by z[0]", "refused by a[0]", "refused by c[1]", "open"]);
    policies.push(policy("a/own", json!({"ingress": [{"ports": [{"port": 2, "endPort": 3}]}]})));
    assert_eq!(
        verdicts(&policies),
        ["allowed by z[0]", "refused by a[0]", "allowed by a/own[0]", "isolated"]
    );
}

#[test]
fn only_a_cluster_wide_policy_can_keep_a_pod_from_itself_and_none_its_node_from_it() {
    let [admin, baseline] = [("Admin", 1), ("Baseline", 2)]
        .map(|(tier, port)| wide(&tier.to_lowercase(), tier, 0, "ingress", json!([from_all("Deny", port)])));
    let (cluster, _, server) = two_pods(&[admin.clone(), baseline.clone()]);
    assert_eq!(
        [1, 2].map(|port| ends(&cluster, server, server, port)[1].starts_with("refused")),
        [true, true]
    );
    let (cluster, ..) = two_pods(&[admin, baseline, policy("a/none", json!({}))]);
    assert_eq!(
        [1, 2].map(|port| ends(&cluster, server, server, port)[1].clone()),
        ["refused by admin spec.ingress[0]", "exempt"]
    );
    let probe =
        Flow { sent_by: Some("bridged".into()), ..flow(node_addresses(0), server, 0, (Protocol::Tcp, 1)) };
    assert!(cluster.evaluate(&probe).allowed());
}

#[test]
fn nodes_match_by_label_and_a_port_name_takes_the_protocol_of_the_container() {
    let routed = json!({"action": "Deny", "name": "no", "to": [{"nodes": {"matchLabels": {"kubernetes.io/hostname": "routed"}}}]});
    let dns =
        json!({"action": "Deny", "to": [{"namespaces": {}}], "protocols": [{"destinationNamedPort": "dns"}]});
    let (cluster, client, server) = two_pods(&[wide("p", "Admin", 0, "egress", json!([routed, dns]))]);
    assert_eq!(
        [0, 1].map(|node| ends(&cluster, client, node_addresses(node), 22)[0].clone()),
        ["open", "refused by p spec.egress[0] (no)"]
    );
    let allowed = |protocol| cluster.evaluate(&flow(client, server, 1, (protocol, 53))).allowed();
    assert_eq!([Protocol::Udp, Protocol::Tcp].map(allowed), [false, true]);
}

#[test]
fn a_rule_with_domain_names_that_does_not_accept_fails_closed_as_a_whole_and_is_reported() {
    let rule = |action: &str| {
        let only = json!([{"tcp": {"destinationPort": {"number": 443}}}]);
        json!({"action": action, "to": [{"namespaces": {}}, {"domainNames": ["example.com"]}], "protocols": only})
    };
    for (action, expected) in
        [("Deny", "refused by p spec.egress[0]"), ("Pass", "refused by p spec.egress[0]")]
    {
        let object = wide("p", "Admin", 0, "egress", json!([rule(action)]));
        let (cluster, client, server) = two_pods(std::slice::from_ref(&object));
        assert_eq!([443, 80].map(|port| ends(&cluster, client, server, port)[0].clone()), [expected; 2]);
        let mut manifests = Manifests::default();
        manifests.add_value(&object).unwrap();
        assert!(
            manifests.warnings[0].to_string().contains("p: spec.egress[0].to[1].domainNames: not supported")
        );
    }
}

#[test]
fn a_domain_rule_accepts_only_an_address_that_was_looked_up_by_its_name() {
    let only = json!([{"tcp": {"destinationPort": {"number": 443}}}]);
    let accept = json!({"action": "Accept", "to": [{"domainNames": ["*.Example.com."]}], "protocols": only});
    let deny = json!({"action": "Deny", "to": [{"networks": ["0.0.0.0/0"]}]});
    for tier in ["Admin", "Baseline"] {
        let (cluster, client, server) = two_pods(&[wide("p", tier, 0, "egress", json!([accept, deny]))]);
        let allows = |names: &[&str], port| {
            let names = names.iter().map(|name| name.parse().unwrap()).collect();
            cluster.evaluate(&Flow { names, ..flow(client, server, 0, (Protocol::Tcp, port)) }).allowed()
        };
        assert!(allows(&["example.org", "api.example.com"], 443));
        assert!(!allows(&["api.example.com"], 80) && !allows(&["example.com"], 443) && !allows(&[], 443));
    }
}

#[test]
fn a_domain_name_that_is_none_is_an_error_at_its_place() {
    for (names, error) in [
        (
            json!(["a.test", "https://b.test"]),
            "spec.egress[0].to[0].domainNames[1]: \"https://b.test\" is not",
        ),
        (json!([]), "spec.egress[0].to[0].domainNames: it needs at least one name"),
    ] {
        let object =
            wide("p", "Admin", 0, "egress", json!([{"action": "Accept", "to": [{"domainNames": names}]}]));
        let found = Manifests::default().add_value(&object).unwrap_err().to_string();
        assert!(found.contains(error), "{found}");
    }
}

const FILE: &str = "\
apiVersion: policy.networking.k8s.io/v1alpha2
kind: ClusterNetworkPolicy
metadata: {name: p}
spec:
  tier: Admin
  priority: 5
  subject:
    namespaces: {}
  egress:
    - action: Deny
      to:
        - networks: [10.0.0.0/8]
      protocols:
        - tcp: {destinationPort: {number: 80}}
";

#[test]
fn a_mistake_in_a_file_is_named_with_its_line() {
    let read = |text: &str| {
        Manifests::default().read(Path::new("f"), text.as_bytes()).map_err(|error| error.to_string())
    };
    assert_eq!(read(FILE), Ok(1));
    for (right, wrong, message) in [
        ("Admin", "admin", "f:5: spec.tier: unknown variant `admin`"),
        ("  tier: Admin\n", "", "f:4: spec: missing field `tier`"),
        (": 5", ": 1001", "f:6: spec.priority: 1001 is not a number from 0 to 1000"),
        ("namespaces: {}", "namespaces:", "f:7: spec.subject: it needs exactly one of"),
        (
            "namespaces: {}",
            "pods: {namespaceSelector: {}}",
            "f:8: spec.subject.pods: missing field `podSelector`",
        ),
        ("egress:", "egres:", "f:9: spec.egres: unknown field"),
        ("egress:", "ingress:", "f:11: spec.ingress[0].to: an ingress rule has its peers in `from`"),
        ("Deny", "Allow", "f:10: spec.egress[0].action: unknown variant `Allow`"),
        ("networks", "network", "f:12: spec.egress[0].to[0].network: unknown field"),
        ("[10.0.0.0/8]", "[]", "f:12: spec.egress[0].to[0].networks: it needs at least one"),
        ("networks: [10.0.0.0/8]", "{}", "f:12: spec.egress[0].to[0]: an egress peer needs exactly one"),
        ("0/8", "0", "f:12: spec.egress[0].to[0].networks[0]: \"10.0.0.0\" has no prefix length"),
        ("protocols", "ports", "f:13: spec.egress[0].ports: unknown field"),
        ("80", "0", "f:14: spec.egress[0].protocols[0].tcp.destinationPort.number: 0 is not a port"),
        ("number: 80", "range: {start: 9, end: 9}", "destinationPort.range.end: 9 is not above the start"),
        (
            "tcp: {destinationPort: {number: 80}}",
            "destinationNamedPort: http",
            "f:13: spec.egress[0].protocols: only pods",
        ),
        ("v1alpha2", "v1alpha1", "f:1: apiVersion: a ClusterNetworkPolicy needs"),
        ("policy.networking", "policy.network", "f:2: kind:"),
        ("kind: ClusterNetworkPolicy", "kind: ClusterNetworkPolcy", "f:2: kind:"),
    ] {
        let error = read(&FILE.replace(right, wrong)).unwrap_err();
        assert!(error.contains(message), "{wrong:?}: {error}");
    }
}

/// A cluster for the examples to act on.
struct Shop {
    cluster: Cluster,
}

impl Shop {
    const PODS: [&str; 6] =
        ["blue-a/web", "blue-b/db", "green/web", "plain/job", "kube-system/dns", "monitoring/prometheus"];

    /// `own` is the spec of a NetworkPolicy that every namespace has.
    fn with(examples: &[&str], own: Option<Value>) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../manifests/examples");
        let mut manifests =
            load(&Vec::from_iter(examples.iter().map(|name| folder.join(format!("{name}.yaml"))))).unwrap();
        for (id, number) in Self::PODS.into_iter().zip(2..) {
            let (home, name) = id.split_once('/').unwrap();
            let tenant = ["blue", "green"].into_iter().find(|tenant| home.starts_with(tenant));
            let labels = json!({"k8s-app": format!("kube-{name}"), "app.kubernetes.io/name": name});
            let objects = [
                namespace(home, tenant.map_or(json!({}), |tenant| json!({"tenant": tenant}))),
                Pod::new(id, 0, number).labels(labels).port("metrics", "TCP", 9090).0,
            ];
            let own = own.clone().map(|spec| policy(&format!("{home}/own"), spec));
            objects.iter().chain(&own).for_each(|object| manifests.add_value(object).unwrap());
        }
        assert_eq!(manifests.warnings, []);
        Self { cluster: manifests.cluster() }
    }

    /// Each line is such as `green/web kube-system/dns UDP/53`, and must hold in both families.
    #[track_caller]
    fn expect(&self, allowed: &[&str], denied: &[&str]) {
        let host = |name: &str| match Self::PODS.iter().position(|pod| *pod == name) {
            Some(index) => pod_addresses(0, index as u8 + 2),
            None if name == "metadata" => ["169.254.169.254", "fd00:ec2::254"].map(parse),
            None if name == "outside" => lan_addresses(100),
            None => panic!("{name}"),
        };
        for line in allowed.iter().chain(denied) {
            let [from, to, port] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let port =
                (if port.starts_with("UDP") { Protocol::Udp } else { Protocol::Tcp }, parse(&port[4..]));
            for family in 0..2 {
                let verdict = self.cluster.evaluate(&flow(host(from), host(to), family, port));
                assert_eq!(verdict.allowed(), allowed.contains(line), "{line}: {verdict:?}");
            }
        }
    }
}

fn allow_all() -> Option<Value> {
    Some(json!({"ingress": [{}], "egress": [{}]}))
}

fn deny_all() -> Option<Value> {
    Some(json!({"policyTypes": ["Ingress", "Egress"]}))
}

const DNS_AND_SCRAPES: [&str; 4] = [
    "green/web kube-system/dns UDP/53",
    "plain/job kube-system/dns TCP/53",
    "monitoring/prometheus green/web TCP/9090",
    "monitoring/prometheus kube-system/dns TCP/9090",
];

#[test]
fn the_example_that_isolates_tenants_leaves_the_rest_to_their_own_policies() {
    let across = ["blue-a/web green/web TCP/80", "green/web blue-b/db UDP/80"];
    let others = ["blue-a/web blue-b/db TCP/80", "plain/job green/web TCP/80", "green/web outside TCP/80"];
    Shop::with(&[], allow_all()).expect(&across, &[]);
    Shop::with(&["isolate-tenants"], allow_all()).expect(&others, &across);
    Shop::with(&["isolate-tenants"], deny_all()).expect(&[], &others);
}

#[test]
fn the_example_for_dns_and_monitoring_outranks_every_network_policy_and_opens_nothing_else() {
    Shop::with(&[], deny_all()).expect(&[], &DNS_AND_SCRAPES);
    let others = [
        "green/web kube-system/dns TCP/80",
        "monitoring/prometheus green/web TCP/80",
        "plain/job green/web TCP/9090",
        "green/web outside UDP/53",
    ];
    Shop::with(&["allow-dns-and-monitoring"], deny_all()).expect(&DNS_AND_SCRAPES, &others);
}

#[test]
fn the_example_for_the_metadata_service_outranks_every_network_policy() {
    let metadata = ["green/web metadata TCP/80", "kube-system/dns metadata UDP/53"];
    Shop::with(&[], allow_all()).expect(&metadata, &[]);
    Shop::with(&["block-cloud-metadata"], allow_all()).expect(&["green/web outside TCP/80"], &metadata);
}

#[test]
fn the_example_that_denies_by_default_yields_to_a_network_policy_and_to_the_other_examples() {
    let closed =
        ["blue-a/web blue-b/db TCP/80", "plain/job outside TCP/443", "kube-system/dns plain/job TCP/80"];
    let spared = ["kube-system/dns outside UDP/53", "outside plain/job TCP/80"];
    Shop::with(&["deny-by-default"], None).expect(&spared, &closed);
    Shop::with(&["deny-by-default"], allow_all()).expect(&closed, &[]);
    let all = ["deny-by-default", "allow-dns-and-monitoring", "isolate-tenants", "block-cloud-metadata"];
    Shop::with(&all, None).expect(&DNS_AND_SCRAPES, &closed);
}

#[test]
fn both_versions_mean_the_same() {
    let [older, newer] = ["v1alpha2", "v1beta1"].map(|version| {
        let mut manifests = Manifests::default();
        manifests.read(Path::new("f"), FILE.replace("v1alpha2", version).as_bytes()).unwrap();
        manifests.cluster()
    });
    assert!(older.policies.len() == 1 && older.policies == newer.policies);
}
