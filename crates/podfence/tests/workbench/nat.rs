//! `explain` where the source or the destination changes on the way.

use serde_json::json;

use crate::{podfence, policy};

fn cluster(backend_type: &str, traffic_policy: &str) -> String {
    let node = |index| {
        format!(
            "---\n{{kind: Node, metadata: {{name: n{index}, annotations: {{flannel.alpha.coreos.com/backend-type: {backend_type}}}}}, \
             spec: {{podCIDRs: [10.42.{index}.0/24]}}, status: {{addresses: [{{type: InternalIP, address: 192.0.2.1{index}}}]}}}}\n"
        )
    };
    let pod = |name, index, ports| {
        format!(
            "---\n{{kind: Pod, metadata: {{name: {name}, labels: {{app: {name}}}}}, spec: {{nodeName: n{index}, \
             containers: [{{ports: [{ports}]}}]}}, status: {{podIP: 10.42.{index}.5}}}}\n"
        )
    };
    let service = format!(
        "---\n{{kind: Service, metadata: {{name: front}}, spec: {{type: LoadBalancer, clusterIP: 10.43.0.5, \
         externalTrafficPolicy: {traffic_policy}, selector: {{app: web}}, ports: [{{port: 80, targetPort: 8080, nodePort: 30080}}]}}, \
         status: {{loadBalancer: {{ingress: [{{ip: 192.0.2.200}}]}}}}}}\n"
    );
    [node(0), node(1), pod("client", 0, ""), pod("web", 1, "{containerPort: 8080, hostPort: 81}"), service]
        .concat()
}

#[test]
fn the_destination_is_judged_by_the_source_that_its_node_sees_and_the_fix_names_that() {
    let closed = policy("default/closed", "podSelector: {}, policyTypes: [Ingress, Egress]");
    for (backend_type, traffic_policy, ends, seen_as) in [
        ("vxlan", "Cluster", "n0 web -p 8080", vec![Some("10.42.0.0")]),
        ("wireguard", "Cluster", "192.0.2.10 10.43.0.5 -p 80", vec![Some("10.42.0.0")]),
        ("host-gw", "Cluster", "n0 web -p 8080", vec![None]),
        ("vxlan", "Cluster", "203.0.113.1 n0 -p 30080", vec![Some("10.42.0.0")]),
        ("host-gw", "Cluster", "203.0.113.1 n0 -p 30080", vec![Some("192.0.2.10")]),
        ("vxlan", "Cluster", "203.0.113.1 n1 -p 30080", vec![None]),
        ("vxlan", "Cluster", "203.0.113.1 192.0.2.200 -p 80", vec![Some("10.42.0.0"), None]),
        ("vxlan", "Local", "203.0.113.1 192.0.2.200 -p 80", vec![None]),
        ("vxlan", "Cluster", "client 10.43.0.5 -p 80", vec![None]),
        ("vxlan", "Cluster", "client 192.0.2.200 -p 80", vec![Some("10.42.0.0")]),
        ("vxlan", "Local", "client 192.0.2.200 -p 80", vec![None]),
        ("vxlan", "Cluster", "client n0 -p 30080", vec![Some("10.42.0.0")]),
        ("vxlan", "Local", "client n1 -p 30080", vec![Some("192.0.2.10")]),
        ("vxlan", "Cluster", "client n1 -p 81", vec![Some("192.0.2.10")]),
    ] {
        let (command, files) =
            (format!("explain {ends} -f -"), cluster(backend_type, traffic_policy) + &closed);
        let answer = podfence(&format!("{command} -o json"), &files).says(1, &[]).json();
        let seen =
            Vec::from_iter(answer["paths"].as_array().unwrap().iter().map(|path| path["seenAs"][0].as_str()));
        assert_eq!(seen, seen_as, "{backend_type} {traffic_policy} {ends}");
        let fix = answer["fix"].to_string();
        assert!(seen.iter().flatten().all(|address| fix.contains(&format!("{address}/32"))), "{ends}: {fix}");
        podfence(&command, &format!("{files}\n---\n{fix}")).says(0, &[]);
    }
}

#[test]
fn a_rule_for_the_source_as_it_was_sent_does_not_match() {
    let from = |peer: &str| {
        let spec = format!("podSelector: {{matchLabels: {{app: web}}}}, ingress: [{{from: [{peer}]}}]");
        cluster("vxlan", "Cluster") + &policy("default/web", &spec)
    };
    podfence("explain n0 web -p 8080 -f -", &from("{ipBlock: {cidr: 192.0.2.10/32}}"))
        .says(1, &["seen as 10.42.0.0"]);
    podfence("explain n1 web -p 8080 -f -", &from("{ipBlock: {cidr: 192.0.2.10/32}}"))
        .says(0, &["its own pods"]);
    podfence("explain client front -f -", &from("{podSelector: {}}")).says(0, &[]);
    podfence("explain client n1 -p 30080 -f -", &from("{podSelector: {}}")).says(1, &["seen as 192.0.2.10"]);
    podfence("explain 203.0.113.1 192.0.2.200 -p 80 -f -", &from("{ipBlock: {cidr: 203.0.113.0/24}}"))
        .says(1, &["partly allowed"]);
}

#[test]
fn the_source_is_judged_by_another_nodes_port_and_by_the_backend_of_its_own_nodes() {
    let files = cluster("vxlan", "Cluster")
        + &policy(
            "default/client",
            "podSelector: {matchLabels: {app: client}}, policyTypes: [Egress], egress: [{to: [{podSelector: {}}]}]",
        );
    podfence("explain client n0 -p 30080 -f -", &files).says(0, &[]);
    let answer = podfence("explain client n1 -p 30080 -f - -o json", &files).says(1, &[]).json();
    assert_eq!(answer["paths"][0]["sentTo"], "192.0.2.11 on TCP/30080");
    assert_eq!(
        answer["fix"][0]["spec"]["egress"],
        json!([{"to": [{"ipBlock": {"cidr": "192.0.2.11/32"}}], "ports": [{"port": 30080, "protocol": "TCP"}]}])
    );
}

#[test]
fn a_service_by_its_name_is_a_load_balancer_to_an_outside_client() {
    let clients =
        policy("default/web", "podSelector: {}, ingress: [{from: [{ipBlock: {cidr: 203.0.113.0/24}}]}]");
    let command = "explain 203.0.113.1 front -f -";
    podfence(command, &(cluster("vxlan", "Cluster") + &clients)).says(1, &["seen as 10.42.0.0"]);
    podfence(command, &(cluster("vxlan", "Local") + &clients)).says(0, &[]);
    let proxied = cluster("vxlan", "Local").replace("{ip: 192.0.2.200}", "{ip: 192.0.2.200, ipMode: Proxy}");
    assert_eq!(podfence(&format!("{command} -o json"), &(proxied + &clients)).json()["guess"], true);
}

#[test]
fn a_local_node_port_leads_anywhere_only_for_its_own_nodes_clients() {
    let files = cluster("vxlan", "Local");
    podfence("explain client n0 -p 30080 -f -", &files).says(0, &["-> default/Pod/web"]);
    podfence("explain n0 n0 -p 30080 -f -", &files).says(0, &["seen as 10.42.0.0"]);
    podfence("explain 203.0.113.1 n0 -p 30080 -f -", &files).says(2, &["traffic policy is Local"]);
}

#[test]
fn an_address_of_a_pod_range_is_the_nodes_or_not_known() {
    let files = cluster("vxlan", "Cluster") + &policy("default/closed", "podSelector: {}");
    podfence("explain 10.42.1.1 web -p 1 -f -", &files).says(0, &["its own pods"]);
    assert_eq!(podfence("explain client 10.42.1.9 -p 1 -f - -o json", &files).json()["guess"], true);
}

#[test]
fn a_load_balancer_at_a_nodes_external_address_may_go_through_service_lb() {
    let external = "{type: InternalIP, address: 192.0.2.11}, {type: ExternalIP, address: 192.0.2.200}";
    let k3s = cluster("vxlan", "Local").replace("{type: InternalIP, address: 192.0.2.11}", external);
    let from = |peers: &str| {
        k3s.clone() + &policy("default/web", &format!("podSelector: {{}}, ingress: [{{from: [{peers}]}}]"))
    };
    let clients = "{ipBlock: {cidr: 203.0.113.0/24}}";
    let system = "{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}";
    let command = "explain 203.0.113.1 192.0.2.200 -p 80 -f -";
    for peers in [clients, system] {
        let answer = podfence(&format!("{command} -o json"), &from(peers)).says(1, &["behind NAT"]).json();
        assert_eq!((&answer["verdict"], &answer["guess"]), (&json!("partly"), &json!(true)));
        let fixed =
            podfence(&format!("{command} -o json"), &format!("{}---\n{}", from(peers), answer["fix"]));
        assert_eq!(fixed.says(0, &["admits every client of default/front"]).json()["guess"], false);
    }
}

#[test]
fn a_draft_for_another_nodes_port_admits_what_the_backend_sees() {
    let files = cluster("vxlan", "Cluster")
        + &policy("default/closed", "podSelector: {}, policyTypes: [Ingress, Egress]");
    let flows = tempfile::NamedTempFile::new().unwrap();
    let flow = json!({"direction": "egress", "source": {"address": "10.42.0.5", "namespace": "default", "pod": "client"}, "destination": {"address": "192.0.2.11"}, "protocol": "TCP", "port": 30080});
    std::fs::write(&flows, flow.to_string()).unwrap();
    let drafts = podfence(&format!("suggest {} -f -", flows.path().display()), &files);
    podfence("explain client n1 -p 30080 -f -", &(files + &drafts.says(0, &["192.0.2.10/32"]).out))
        .says(0, &[]);
}

#[test]
fn a_deny_rule_keeps_a_pod_from_itself_only_through_a_service() {
    let spec = "{tier: Admin, priority: 1, subject: {namespaces: {}}, egress: [{action: Deny, to: [{namespaces: {}}]}]}";
    let deny = format!(
        "---\n{{apiVersion: policy.networking.k8s.io/v1beta1, kind: ClusterNetworkPolicy, metadata: {{name: none}}, spec: {spec}}}"
    );
    let files = cluster("vxlan", "Cluster") + &deny;
    podfence("explain web 10.42.1.5 -p 8080 -f -", &files).says(0, &["from itself"]);
    podfence("explain web front -f -", &files).says(1, &[]);
}

#[test]
fn a_service_is_followed_however_it_is_exposed() {
    let closed = policy("default/closed", "podSelector: {}");
    let with = |field: &str| cluster("vxlan", "Cluster").replace("type: LoadBalancer", field) + &closed;
    podfence("explain 203.0.113.1 192.0.2.99 -p 80 -f -", &with("loadBalancerIP: 192.0.2.99"))
        .says(1, &["seen as"]);
    podfence("explain 203.0.113.1 front -f -", &with("externalIPs: [192.0.2.10]")).says(1, &["seen as"]);
    podfence("explain 203.0.113.1 front -f -", &with("loadBalancerSourceRanges: [198.51.100.0/24]"))
        .says(2, &["leave 203.0.113.1 out"]);
    podfence("explain client front -p 30080 -f -", &with("type: NodePort")).says(2, &["give the node"]);
    let no_nodes = with("type: NodePort").replace("kind: Node,", "kind: Other,");
    assert_eq!(
        podfence("explain 203.0.113.1 192.0.2.10 -p 30080 -f - -o json", &no_nodes).json()["guess"],
        true
    );
    let local = with("type: NodePort").replace("hostPort: 81", "hostPort: 81, hostIP: 127.0.0.1");
    podfence("explain 203.0.113.1 n1 -p 81 -f -", &local).says(0, &["-> node/n1"]);
}
