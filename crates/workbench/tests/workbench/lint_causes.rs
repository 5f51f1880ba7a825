//! The lints that need more than policies and pods, and what lowers or silences a finding.

use std::path::Path;

use podfence_workbench::{
    lint::{Finding, Lint, lint, unknown_ids},
    render,
};
use serde_json::{Value, json};

use crate::support::{inventory_of, with_matrix};

/// A line is an object: `KIND NAMESPACE/NAME`, then more of its metadata, then `|` and its other fields.
/// A Pod has its name as the label `app`, and `@name` is a selector of that.
fn manifests(text: &str) -> String {
    let object = |line: &str| {
        let (head, rest) = line.split_once('|').unwrap_or((line, ""));
        let mut words = head.trim().splitn(3, ' ');
        let (kind, id, metadata) = (words.next().unwrap(), words.next().unwrap(), words.next().unwrap_or(""));
        let (namespace, name) = id.split_once('/').unwrap();
        let version = match kind {
            "NetworkPolicy" | "Ingress" => "networking.k8s.io/v1",
            "ClusterNetworkPolicy" => "policy.networking.k8s.io/v1alpha2",
            "HTTPRoute" => "gateway.networking.k8s.io/v1",
            "EndpointSlice" => "discovery.k8s.io/v1",
            "MutatingWebhookConfiguration" => "admissionregistration.k8s.io/v1",
            "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
            "APIService" => "apiregistration.k8s.io/v1",
            "HelmRelease" => "helm.toolkit.fluxcd.io/v2",
            _ => "v1",
        };
        let labels = if kind == "Pod" { format!("labels: {{app: {name}}}, ") } else { String::new() };
        format!(
            "---\n{{apiVersion: {version}, kind: {kind}, metadata: {{namespace: '{namespace}', name: {name}, {labels}{metadata}}}, {rest}}}\n"
        )
    };
    let text = String::from_iter(text.lines().filter(|line| !line.trim().is_empty()).map(object));
    let mut parts = text.split('@');
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| {
        let (name, rest) = part.split_at(part.find([',', '}']).unwrap());
        format!("{text}podSelector: {{matchLabels: {{app: {name}}}}}{rest}")
    })
}

const BASE: &str = "
Pod mail/relay
Pod mail/queue
Pod front/gate
";

struct Example(Lint, String);

impl Example {
    fn new(lint: Lint, text: &str) -> Self {
        Self(lint, format!("{BASE}{text}"))
    }

    fn found(&self) -> Vec<String> {
        let findings =
            with_matrix(&inventory_of(&manifests(&self.1)), None, |matrix| lint(matrix, 30000..=32767));
        let own = findings.into_iter().filter(|finding| finding.lint.id == self.0.id);
        own.map(|Finding { at, lint, message }| format!("{} at {}: {message}", lint.level, at.field.path))
            .collect()
    }

    #[track_caller]
    fn with(&self, old: &str, new: &str) -> Self {
        assert!(self.1.contains(old), "no {old} in {}", self.1);
        Self(self.0, self.1.replace(old, new))
    }

    fn and(&self, line: &str) -> Self {
        Self(self.0, format!("{}\n{line}", self.1))
    }

    /// The object that starts with `head` ignores the lint.
    fn ignored_by(&self, head: &str) -> Self {
        self.with(head, &format!("{head} annotations: {{podfence/lint-ignore: 'old-cidr, {}'}}", self.0.id))
    }

    #[track_caller]
    fn says(&self, parts: &[&str]) {
        let found = self.found();
        assert!(found.len() == 1 && parts.iter().all(|part| found[0].contains(part)), "{found:#?}");
    }

    #[track_caller]
    fn is_silent(&self) {
        assert_eq!(self.found(), [""; 0]);
    }
}

/// Those that have their examples in this file.
pub const TESTED: [Lint; 9] = [
    Lint::SERVICE_ADDRESS,
    Lint::SPLIT_RULE,
    Lint::EMPTY_PEERS,
    Lint::IMPLIED_INGRESS,
    Lint::HOST_NETWORK,
    Lint::UNREACHABLE_BACKEND,
    Lint::MASQUERADED_SOURCE,
    Lint::NODE_PORT_BYPASS,
    Lint::UNQUOTED_VALUE,
];

const NODE: &str = "Node /one | spec: {podCIDRs: [10.8.0.0/24]}, status: {addresses: [{type: InternalIP, address: 172.20.5.1}]}";
const FRONT: &str = "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: front}}";

#[test]
fn a_block_for_a_cluster_ip_is_told_the_backends() {
    let usual = Example::new(
        Lint::SERVICE_ADDRESS,
        "NetworkPolicy mail/p | spec: {@relay, egress: [{to: [{ipBlock: {cidr: 10.96.0.1/32}}], ports: [{port: 443}]}]}",
    );
    usual.says(&["warning at spec.egress[0].to[0]", "kubectl get endpointslices"]);
    usual.with("10.96.0.1/", "10.96.0.2/").is_silent();
    usual.with("443}]}", "443}]}, {ports: [{port: 6443}]}").says(&["note"]);
    let known = usual
        .and("Service default/kubernetes | spec: {clusterIP: 10.96.0.1, ports: [{name: api, port: 443, targetPort: 8443}]}")
        .and("EndpointSlice default/a labels: {kubernetes.io/service-name: kubernetes} | endpoints: [{addresses: [172.20.5.1]}], ports: [{name: api, port: 8443}]");
    known.says(&["error", "172.20.5.1 on TCP/8443"]);
    known.with("cidr: 10.96.0.1/32", "cidr: 172.20.5.1/32").is_silent();
    known.with("cidr: 10.96.0.1/32", "cidr: 10.0.0.0/8").is_silent();
    known.with("clusterIP: 10.96.0.1", "clusterIP: 10.7.0.1").is_silent();
    known.with("port: 443}]}", "port: 443}]}, {to: [{ipBlock: {cidr: 172.20.5.0/24}}]}").says(&["note"]);

    let range = usual
        .with("10.96.0.1/32", "10.7.0.0/24")
        .and("Service mail/queue | spec: {clusterIP: 10.7.0.9, selector: {app: queue}, ports: [{port: 443, targetPort: 25}]}");
    // Until a Node says otherwise, pods may be in that range too.
    range.is_silent();
    range.and(NODE).says(&["error", "pods with app=queue in mail on TCP/25"]);
}

#[test]
fn a_dash_between_peers_and_ports_is_found_in_either_order() {
    let policy = |rules: &str| {
        Example::new(Lint::SPLIT_RULE, &format!("NetworkPolicy mail/p | spec: {{@queue, {rules}}}"))
    };
    let split = policy("ingress: [{from: [{@relay}]}, {ports: [{port: 25}]}]");
    split.says(&[
        "warning at spec.ingress[1]",
        "every port from pods with app=relay",
        "TCP/25 from everyone",
    ]);
    split.with("]}, {ports", "], ports").is_silent();
    split.with("{ports", "{from: [], ports").is_silent();
    split.with("@relay", "podSelector: {}").is_silent();
    policy("egress: [{ports: [{port: 25}]}, {to: [{@relay}]}, {ports: [{port: 26}]}]")
        .says(&["spec.egress[1]"]);
    let dns = policy("egress: [{to: [{@relay}]}, {ports: [{port: 53, protocol: UDP}]}]");
    dns.is_silent();
    dns.with("@relay", "podSelector: {matchLabels: {k8s-app: kube-dns}}").says(&["warning"]);
    policy("egress: [{to: [{@relay}]}], ingress: [{ports: [{port: 25}]}]").is_silent();
}

#[test]
fn an_empty_or_null_list_of_peers_admits_everyone() {
    let empty = Example::new(
        Lint::EMPTY_PEERS,
        "NetworkPolicy mail/p | spec: {@queue, ingress: [{from: [], ports: [{port: 25}]}]}",
    );
    empty.says(&["warning at spec.ingress[0].from", "TCP/25 from everyone"]);
    empty.with("from: [], ", "").is_silent();
    empty.with("from: []", "from: [{@relay}]").is_silent();
    empty.with("25", "443").says(&["note"]);
    empty.with("25", "443").with("from: []", "from: null").says(&["warning", "null"]);
    let egress = empty.with("ingress: [{from", "egress: [{to");
    egress.says(&["note"]);
    egress.with(", ports: [{port: 25}]", "").says(&["warning", "every port to everyone"]);
}

#[test]
fn egress_without_policy_types_closes_ingress() {
    let lone = Example::new(Lint::IMPLIED_INGRESS, "NetworkPolicy mail/p | spec: {@queue, egress: [{}]}");
    lone.says(&["warning at spec.egress", "ingress too"]);
    lone.with("[{}]", "[]").says(&["not for egress"]);
    lone.with("egress:", "policyTypes: [Egress], egress:").is_silent();
    lone.with("egress:", "ingress: [], egress:").is_silent();
    lone.and("NetworkPolicy mail/deny | spec: {podSelector: {}}").is_silent();
    lone.and("NetworkPolicy mail/other | spec: {@relay}").says(&["warning"]);
}

#[test]
fn no_label_matches_a_pod_on_the_hosts_network() {
    let on_host = |spec: &str| {
        Example::new(Lint::HOST_NETWORK, &format!("NetworkPolicy mail/p | spec: {{{spec}}}"))
            .with("front/gate", "front/gate | spec: {hostNetwork: true}")
            .with("Pod mail/relay", "Pod mail/relay | spec: {hostNetwork: true}")
    };
    let subject = on_host("@relay");
    subject.says(&["warning at spec.podSelector", "mail/Pod/relay"]);
    subject.with("@relay", "podSelector: {}").is_silent();
    Example(Lint::UNMATCHED_SELECTOR, subject.1).is_silent();
    let peer = on_host(&format!("@queue, ingress: [{{from: [{{{FRONT}}}]}}]"));
    peer.says(&["warning at spec.ingress[0].from[0]", "front/Pod/gate"]);
    peer.and("Pod front/other").is_silent();
    peer.and("HelmRelease front/other").is_silent();
    peer.with("}]}]", "}, {ipBlock: {cidr: 172.20.5.0/24}}]}]").says(&["note"]);
}

const BACKEND: &str = "
Service mail/queue | spec: {selector: {app: queue}, ports: [{name: tls, port: 443, targetPort: 8443}]}
NetworkPolicy mail/p | spec: {@queue, ingress: [{from: [{@relay}]}]}";

#[test]
fn a_webhook_needs_an_address_to_be_admitted() {
    let webhook = Example::new(Lint::UNREACHABLE_BACKEND, BACKEND)
        .and("MutatingWebhookConfiguration /hook | webhooks: [{clientConfig: {service: {namespace: mail, name: queue}}}]");
    webhook.says(&["warning at webhooks[0].clientConfig.service", "refused", "TCP/8443"]);
    webhook.with("[{clientConfig", "[{failurePolicy: Ignore, clientConfig").says(&["skipped"]);
    webhook.with("from: [{@relay}]", "ports: [{port: 443}]").says(&["warning"]);
    webhook.with("from: [{@relay}]", "ports: [{port: 8443}]").is_silent();
    webhook.with("@relay", "ipBlock: {cidr: 172.20.5.0/24}").is_silent();
    webhook.with("@relay", "namespaceSelector: {}").says(&["note"]);
    webhook.with("{@queue", "{@relay").is_silent();
    webhook.and(BACKEND).says(&["note"]);
    for object in
        ["MutatingWebhookConfiguration /hook", "Service mail/queue", "Pod mail/queue", "NetworkPolicy mail/p"]
    {
        webhook.ignored_by(object).is_silent();
    }
}

#[test]
fn the_api_server_also_calls_conversion_webhooks_and_aggregated_apis() {
    let (backend, service) =
        (Example::new(Lint::UNREACHABLE_BACKEND, BACKEND), "service: {namespace: mail, name: queue}");
    let api = backend.and(&format!("APIService /v1.example.com | spec: {{{service}}}"));
    api.says(&["warning at spec.service", "its API is unavailable"]);
    api.with("from: [{@relay}]", "ports: [{port: 8443}]").is_silent();
    let conversion = backend.and(&format!(
        "CustomResourceDefinition /letters.example.com | spec: {{group: example.com, conversion: {{strategy: Webhook, webhook: {{clientConfig: {{{service}}}}}}}}}"
    ));
    conversion.says(&["warning at spec.conversion.webhook.clientConfig.service", "cannot convert"]);
    conversion.with("strategy: Webhook", "strategy: None").is_silent();
}

#[test]
fn a_route_needs_a_pod_that_could_be_its_controller() {
    let backend = Example::new(Lint::UNREACHABLE_BACKEND, BACKEND);
    let ingress =
        backend.and("Ingress mail/in | spec: {defaultBackend: {service: {name: queue, port: {name: tls}}}}");
    ingress.says(&["warning at spec.defaultBackend.service", "nothing outside mail"]);
    ingress.with("@relay", FRONT).is_silent();
    ingress.with("@relay", "@absent").is_silent();
    let unplaced = ingress.and("NetworkPolicy /open | spec: {podSelector: {}, ingress: [{}]}");
    unplaced.says(&["note", "as far as the policies are known"]);
    unplaced.with("podSelector: {}", "@gate").says(&["warning"]);
    unplaced.with("/open", "other/open").says(&["warning"]);
    unplaced.and("Pod /own").says(&["warning"]);
    ingress
        .and("Service mail/relay | spec: {type: LoadBalancer, selector: {app: relay}, ports: [{port: 80}]}")
        .is_silent();
    let route = backend
        .with("@relay", "podSelector: {}")
        .and("HTTPRoute mail/in | spec: {parentRefs: [{namespace: front, name: g}], rules: [{backendRefs: [{name: queue, port: 443}]}]}");
    route.says(&["spec.rules[0].backendRefs[0]"]);
    route.with("namespace: front, ", "").is_silent();
    route.with("namespace: front, ", "group: '', kind: Service, ").is_silent();
}

const PUBLISHED: &str = "Service mail/queue | spec: {type: NodePort, selector: {app: queue}, ports: [{port: 25, nodePort: 30025}]}";

#[test]
fn a_block_for_clients_needs_their_address() {
    let clients = Example::new(Lint::MASQUERADED_SOURCE, PUBLISHED)
        .and("NetworkPolicy mail/p | spec: {@queue, ingress: [{from: [{ipBlock: {cidr: 203.0.113.0/24}}]}]}");
    clients.says(&["warning at spec.ingress[0].from[0]", "mail/queue", "203.0.113.0/24"]);
    clients.with("NodePort", "NodePort, externalTrafficPolicy: Local").is_silent();
    clients.with("NodePort", "ClusterIP").is_silent();
    clients.with("[{from", "[{ports: [{port: 26}], from").is_silent();
    clients.with("[{from", "[{ports: [{port: 25}]}, {from").is_silent();
    clients.with("203.0.113.0/24", "10.8.0.0/16").says(&["note"]);
    for own in ["0.0.0.0/0", "10.8.0.0/16", "172.20.5.1/32"] {
        clients.and(NODE).with("203.0.113.0/24", own).is_silent();
    }
}

#[test]
fn a_published_port_leads_around_a_denial() {
    let deny = Example::new(Lint::NODE_PORT_BYPASS, PUBLISHED).and(
        "ClusterNetworkPolicy /p | spec: {tier: Admin, priority: 1, subject: {pods: {@gate, namespaceSelector: {}}}, egress: [{action: Deny, to: [{namespaces: {}}]}]}",
    );
    deny.says(&[
        "warning at spec.egress[0]",
        "front/Pod/gate is denied mail/Pod/queue on TCP/25",
        "node port 30025",
    ]);
    deny.with("NodePort", "ClusterIP").is_silent();
    deny.with("{}}]}]", "{}}]}, {action: Deny, to: [{networks: [0.0.0.0/0]}]}]").is_silent();
    deny.and("NetworkPolicy mail/p | spec: {@queue, ingress: [{from: [{@relay}]}]}").is_silent();
    deny.with("NodePort", "ClusterIP")
        .with(
            "Pod mail/relay",
            "Pod mail/relay | spec: {containers: [{ports: [{containerPort: 25, hostPort: 2525}]}]}",
        )
        .says(&["host port 2525"]);

    let nodes = Example::new(Lint::NODE_PORT_BYPASS, PUBLISHED)
        .and(NODE)
        .and("NetworkPolicy mail/p | spec: {@queue, ingress: [{from: [{ipBlock: {cidr: 172.20.5.0/24}}]}]}");
    nodes.says(&["warning at spec.ingress[0]"]);
    nodes.with("172.20.5.0/24", "172.20.6.0/24").is_silent();
    nodes.with("172.20.5.0/24", "0.0.0.0/0").is_silent();
    let second = nodes.and(&NODE.replace("/one", "/two").replace("10.8.0", "10.8.1").replace("5.1", "6.1"));
    second.with("172.20.5.0/24", "172.20.6.0/24").says(&["warning"]);
    let tunnel = second.with("172.20.5.0/24", "10.8.1.0/32");
    tunnel.is_silent();
    let tunnel = tunnel.with("/two", "/two annotations: {flannel.alpha.coreos.com/backend-type: vxlan}");
    tunnel.says(&["warning"]);
    tunnel.with("NodePort", "NodePort, externalTrafficPolicy: Local").is_silent();

    // The only pod that is denied comes after a thousand that are not.
    let many = String::from_iter((0..1001).map(|index| format!("Pod a{index}/relay\n")));
    let crowded = nodes.with("{ipBlock", "{@relay, namespaceSelector: {}}, {ipBlock").and(&many);
    crowded.says(&["front/Pod/gate is denied"]);
}

#[test]
fn a_label_that_kubectl_reads_as_no_string_is_found() {
    let example = |line| Example::new(Lint::UNQUOTED_VALUE, line);
    let subject = example("NetworkPolicy mail/p | spec: {@Off}");
    subject.says(&["error at spec.podSelector.matchLabels.app", "Off as a boolean"]);
    subject.with("@Off", "@'Off'").is_silent();
    subject.with("@Off", "@oFF").is_silent();
    example("NetworkPolicy mail/p | spec: {podSelector: {matchExpressions: [{key: a, operator: In, values: [b, n]}]}}")
        .says(&["values[1]"]);
    let namespace = example("Namespace /mail labels: {example.com/version: 1.10}");
    namespace.says(&["metadata.labels[example.com/version]", "number"]);
    namespace.with("1.10", "1.10.0").is_silent();
    example("Service mail/s | spec: {selector: {open: true}, publishNotReadyAddresses: yes}")
        .says(&["spec.selector.open"]);
}

#[test]
fn what_files_lack_is_a_note_unless_something_there_is_nearly_it() {
    let peer = |peer: &str| {
        Example::new(
            Lint::UNMATCHED_SELECTOR,
            &format!("NetworkPolicy mail/p | spec: {{@queue, ingress: [{{from: [{{{peer}}}]}}]}}"),
        )
    };
    peer("@scraper").says(&["note", "the input has no pods with app=scraper"]);
    for typo in [
        "@rely",
        "@relays",
        "@realy",
        "@Relay",
        "podSelector: {matchLabels: {ap: relay}}",
        "podSelector: {matchLabels: {name: relay}}",
    ] {
        peer(typo).says(&["warning", "mail/Pod/relay has app=relay"]);
    }
    peer("@shard2").and("Pod mail/shard1").says(&["note"]);
    peer("@gate").says(&["warning", "front/Pod/gate is in another namespace"]);
    peer("@gate").and("HelmRelease mail/chart").says(&["note", "HelmRelease is not rendered"]);
    peer(FRONT).with("name: front", "name: fornt").says(&["warning", "the namespace front"]);
    peer(FRONT).with("name: front", "name: metrics").says(&["note"]);
    let by_label = peer("namespaceSelector: {matchLabels: {name: front}}");
    by_label.and("Namespace /front").says(&["warning", "not name=front"]);
    by_label.and("Namespace /front labels: {name: front}").is_silent();

    let subject = Example::new(Lint::UNMATCHED_SELECTOR, "NetworkPolicy mail/p | spec: {@spool}");
    subject.says(&["warning", "it selects nothing"]);
    subject.and("HelmRelease mail/spool").says(&["note"]);
    subject.and("Pod /spool").says(&["note"]);
    subject.and("Pod mail/relay").says(&["note"]);
    subject.with("@spool", "podSelector: {matchLabels: {operator: spool}}").says(&["note"]);
}

#[test]
fn one_end_is_not_blamed_for_what_the_files_do_not_show_of_the_other() {
    let out =
        Example::new(Lint::ONE_SIDED, "NetworkPolicy mail/out | spec: {@relay, egress: [{to: [{@queue}]}]}");
    let admitting = |peer: &str| {
        out.and(&format!("NetworkPolicy mail/in | spec: {{@queue, ingress: [{{from: [{{{peer}}}]}}]}}"))
    };
    admitting("ipBlock: {cidr: 203.0.113.0/24}").says(&["warning"]);
    admitting("ipBlock: {cidr: 10.8.0.0/16}").says(&["note", "unless the pod gets an address"]);
    let by_label = admitting("namespaceSelector: {matchLabels: {team: post}}");
    by_label.says(&["note", "unless mail has team=post"]);
    by_label.and("Namespace /mail").says(&["warning"]);

    let closed = out.and("NetworkPolicy mail/in | spec: {}").and("NetworkPolicy front/in | spec: {}");
    closed.with("@queue", FRONT).says(&["warning"]);
    closed.with("@queue", FRONT).and("HelmRelease front/chart").is_silent();
    closed.with("@queue", "namespaceSelector: {}").is_silent();

    let alone = Example::new(Lint::ONE_SIDED, "NetworkPolicy front/p | spec: {egress: [{to: [{@gate}]}]}");
    alone.says(&["front/Pod/gate to front/Pod/gate"]);
    alone.with("@gate", "podSelector: {}").is_silent();
}

#[test]
fn a_port_may_be_that_of_a_pod_which_the_files_lack() {
    for (lint, port, level) in [
        (Lint::SERVICE_PORT, "443", "error"),
        (Lint::NODE_PORT, "32400", "error"),
        (Lint::UNMATCHED_PORT_NAME, "dns", "warning"),
    ] {
        let rule = format!(
            "NetworkPolicy mail/out | spec: {{egress: [{{to: [{{podSelector: {{}}}}], ports: [{{port: {port}}}]}}]}}"
        );
        let known = Example::new(lint, BACKEND).and(&rule);
        known.says(&[level]);
        known.and("HelmRelease mail/chart").says(&["note"]);
        known.with("podSelector: {}", "namespaceSelector: {}").says(&["note"]);
    }
    Example::new(
        Lint::NODE_PORT,
        "NetworkPolicy mail/p | spec: {@absent, ingress: [{ports: [{port: 32400}]}]}",
    )
    .says(&["note"]);
}

#[test]
fn two_peers_are_likely_meant_if_the_pods_are_only_in_the_policys_namespace() {
    let split = Example::new(
        Lint::SPLIT_PEER,
        &format!("NetworkPolicy mail/p | spec: {{ingress: [{{from: [{{{FRONT}}}, {{@relay}}]}}]}}"),
    );
    split.says(&["note"]);
    split.and("Pod front/relay").says(&["warning"]);
    split.with("@relay", "@absent").says(&["warning"]);
}

#[test]
fn an_annotation_on_the_policy_or_the_workload_silences_one_lint() {
    let sealed = Example::new(
        Lint::DNS_BLOCKED,
        "NetworkPolicy mail/p | spec: {podSelector: {}, policyTypes: [Egress]}",
    );
    sealed.says(&["mail/Pod/queue, mail/Pod/relay"]);
    sealed.ignored_by("NetworkPolicy mail/p").is_silent();
    sealed.ignored_by("Pod mail/queue").says(&["denied for mail/Pod/relay"]);
    sealed.ignored_by("Pod mail/queue").and("Pod mail/queue").says(&["denied for mail/Pod/relay"]);
    sealed.ignored_by("Pod mail/queue").ignored_by("Pod mail/relay").is_silent();
    let other = sealed.ignored_by("NetworkPolicy mail/p").with("dns-blocked", "dns-blokked");
    other.says(&["error"]);
    let unknown = Vec::from_iter(unknown_ids(&inventory_of(&manifests(&other.1))));
    assert_eq!(unknown, ["mail/NetworkPolicy/p: podfence/lint-ignore has \"dns-blokked\", which is no lint"]);

    let lone =
        Example::new(Lint::IMPLIED_INGRESS, "NetworkPolicy mail/p | spec: {podSelector: {}, egress: [{}]}");
    lone.ignored_by("Pod mail/queue").says(&["warning"]);
    lone.ignored_by("Pod mail/queue").ignored_by("Pod mail/relay").is_silent();
}

#[test]
fn dns_by_a_label_of_a_namespace_that_the_input_lacks_is_a_note() {
    let by_label = Example::new(
        Lint::DNS_BLOCKED,
        "NetworkPolicy mail/p | spec: {@relay, egress: [{to: [{namespaceSelector: {matchLabels: {role: core}}}], ports: [{port: 53, protocol: UDP}]}]}",
    );
    by_label.says(&["note", "unless kube-system has role=core"]);
    by_label.with("UDP", "TCP").says(&["error"]);
    by_label.with("role", "kubernetes.io/metadata.name").says(&["error"]);
    by_label.and("Namespace /kube-system").says(&["error"]);
    by_label.and("Namespace /kube-system labels: {role: core}").is_silent();
}

#[test]
fn a_finding_in_a_cluster_has_a_physical_location_in_sarif() {
    let mut findings =
        with_matrix(&inventory_of(&manifests("Pod mail/relay")), None, |matrix| lint(matrix, 30000..=32767));
    (findings[0].at.field.file, findings[0].at.field.line) = (None, None);
    let mut out = Vec::new();
    render::lint::sarif(&mut out, &findings, &[], Path::new("/")).unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&out).unwrap()["runs"][0]["results"][0]["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": "cluster/mail/Pod/relay"}, "region": {"startLine": 1}})
    );
}
