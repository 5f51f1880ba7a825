//! Services through a real kube-proxy in IPVS mode.

use fixtures::NODES;
use netns::{
    Host, Probe, Service,
    Service::{Tcp, Udp},
};
use podfence_e2e::{
    Agent, BRIDGED, Bed, Process, ROUTED,
    dns::{Resolver, allow_only, serve_zone},
    eventually, tool,
};
use serde_json::{Value, json};
use socket2::Protocol;

use crate::{
    connection::{Connection, Path},
    support::*,
};

/// Each Service's protocols, ports and target ports.
const PORTS: [(&str, u16, u16); 9] = [
    ("UDP", 53, 53),
    ("TCP", 80, 80),
    ("TCP", 81, 81),
    ("UDP", 80, 80),
    ("UDP", 81, 81),
    ("TCP", 8080, 80),
    ("TCP", 8081, 81),
    ("SCTP", 8080, 80),
    ("SCTP", 8081, 81),
];

/// On each node a client, a stranger, and a server behind a Service of its own.
struct Site {
    clients: [Host; 2],
    strangers: [Host; 2],
    servers: [Host; 2],
    services: [Host; 2],
    _proxies: [Process; 2],
}

impl Site {
    fn start(bed: &mut Bed) -> Self {
        let [clients, strangers, servers] = ["client", "stranger", "server"].map(|name| {
            let edit = |pod: fixtures::Pod| pod.labels(json!({"pod": name}));
            [BRIDGED, ROUTED].map(|node| bed.pod_with(&format!("a/{name}{node}"), node, edit).0)
        });
        let services = [BRIDGED, ROUTED].map(|node| publish(bed, node, &servers[node]));
        let _proxies = [BRIDGED, ROUTED].map(|node| start_proxy(bed, node));
        [BRIDGED, ROUTED].into_iter().for_each(|node| await_proxy(bed, node));
        bed.sync();
        Self { clients, strangers, servers, services, _proxies }
    }

    /// From each of these to each server, at its own addresses and at its Service's.
    fn probes<'a>(&'a self, senders: &'a [Host], services: [Service; 2]) -> Vec<Probe<'a>> {
        let targets = self.servers.iter().chain(&self.services);
        let pairs = targets.flat_map(|to| senders.iter().map(move |from| (from, to)));
        probes(&Vec::from_iter(pairs.flat_map(|(from, to)| services.map(|service| (from, to, service)))))
    }

    /// From each client to this port of each server, through a Service port with another number.
    fn paths(&self, protocol: Protocol, port: u16) -> Vec<Path<'_>> {
        let mut paths = Vec::new();
        for client in &self.clients {
            for (server, service) in self.servers.iter().zip(&self.services) {
                let direct = Path::both(protocol, client, server, port);
                paths.extend(direct.map(|path| path.through(service, 8_000 + port)));
            }
        }
        paths
    }

    /// Asserts that these policies leave only the clients' way to port 80 open.
    fn expect_only_clients_on_port_80(&self, bed: &mut Bed, policies: &[Value]) {
        let [open, closed] =
            [80, 81].map(|port| [Protocol::TCP, Protocol::SCTP].map(|each| self.paths(each, port)).concat());
        closed.iter().for_each(|path| path.open().expect_data());
        let denied =
            [self.probes(&self.clients, [Tcp(81), Udp(81)]), self.probes(&self.strangers, [WEB, ECHO])];
        bed.enforce(policies, &self.probes(&self.clients, [WEB, ECHO]), &denied.concat());
        open.iter().for_each(|path| path.open().expect_data());
        closed.iter().for_each(|path| path.expect_dropped());
    }
}

/// Makes a dual-stack Service, and returns the backend under its addresses.
fn publish(bed: &mut Bed, node: usize, backend: &Host) -> Host {
    let (name, number) = (format!("server{node}"), 10 + node);
    let front = alias(backend, [&format!("10.96.0.{number}"), &format!("fd00:96::{number}")]);
    let ports = |number: fn(u16, u16) -> u16| {
        PORTS.map(|(protocol, port, target)| {
            let name = format!("{protocol}-{port}").to_lowercase();
            json!({"name": name, "protocol": protocol, "port": number(port, target)})
        })
    };
    bed.control.api.apply(&json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "a", "name": name},
        "spec": {
            "ipFamilyPolicy": "RequireDualStack", "clusterIP": front.addresses[0], "clusterIPs": front.addresses,
            "ports": ports(|port, _| port),
        },
    }));
    for (family, address) in ["IPv4", "IPv6"].into_iter().zip(backend.addresses) {
        let (slice, labels) = (format!("{name}-{family}"), json!({"kubernetes.io/service-name": name}));
        bed.control.api.apply(&json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": family,
            "metadata": {"namespace": "a", "name": slice.to_lowercase(), "labels": labels},
            "endpoints": [{"addresses": [address], "nodeName": NODES[node]}],
            "ports": ports(|_, target| target),
        }));
    }
    front
}

fn start_proxy(bed: &Bed, node: usize) -> Process {
    let mut command = bed.node(node).netns.command(tool("kube-proxy"));
    // The zeros keep it from changing any setting that the machine shares.
    command.args(["--proxy-mode=ipvs", "--conntrack-max-per-core=0", "--oom-score-adj=0"]);
    command.args(["--cluster-cidr=10.244.0.0/16,fd00:244::/32", "--hostname-override", NODES[node]]);
    Process::spawn(command.arg("--kubeconfig").arg(bed.kubeconfig("admin")))
}

/// kube-proxy writes its rule for hairpins after it has given IPVS a family's backends.
fn await_proxy(bed: &Bed, node: usize) {
    let netns = bed.node(node).netns;
    for save in ["iptables-save", "ip6tables-save"] {
        eventually(|| {
            let rules = String::from_utf8(netns.command(tool(save)).output().unwrap().stdout).unwrap();
            rules.contains("LOOP-BACK").then_some(()).ok_or(rules)
        });
    }
}

fn port_80() -> Value {
    json!(["TCP", "UDP", "SCTP"].map(|protocol| json!({"protocol": protocol, "port": 80})))
}

#[test]
fn ingress_verdicts_through_a_cluster_ip_equal_those_through_pod_addresses() {
    let mut bed = Bed::start();
    let site = Site::start(&mut bed);
    let policy = ingress("a/server", json!([{"from": [named("client")], "ports": port_80()}]));
    site.expect_only_clients_on_port_80(&mut bed, &[policy]);
}

#[test]
fn egress_verdicts_through_a_cluster_ip_equal_those_through_pod_addresses() {
    let mut bed = Bed::start();
    let site = Site::start(&mut bed);
    let policies = [
        egress("a/client", json!([{"to": [named("server")], "ports": port_80()}])),
        // The backend is evaluated, so a rule for the Services' own addresses opens nothing.
        egress("a/stranger", json!([{"to": blocks(&["10.96.0.0/16", "fd00:96::/112"])}])),
    ];
    site.expect_only_clients_on_port_80(&mut bed, &policies);
}

#[test]
fn under_deny_all_only_a_pod_itself_and_its_node_reach_it_through_a_cluster_ip() {
    let mut bed = Bed::start();
    let site = Site::start(&mut bed);
    let nodes = [BRIDGED, ROUTED].map(|node| bed.node(node));
    let (mut allowed, mut denied) = (Vec::new(), Vec::new());
    for (here, there) in [(BRIDGED, ROUTED), (ROUTED, BRIDGED)] {
        let to_service = |from| [WEB, ECHO].map(|service| (from, &site.services[here], service));
        allowed.extend([&site.servers[here], &nodes[here]].into_iter().flat_map(to_service));
        denied.extend(
            [&site.clients[here], &site.servers[there], &nodes[there]].into_iter().flat_map(to_service),
        );
    }
    let hairpins = [BRIDGED, ROUTED].map(|node| {
        let server = &site.servers[node];
        Path::both(Protocol::TCP, server, server, 80)
            .map(|path| path.through(&site.services[node], 8_080).open())
    });
    bed.enforce(&[deny_all("a")], &probes(&allowed), &probes(&denied));
    hairpins.iter().flatten().for_each(Connection::expect_data);

    let no_web = tiered("Admin", "no-web", "server", &[acts("Deny", "from", pods("server"), 80)]);
    bed.apply(&[no_web]);
    let to_itself = [BRIDGED, ROUTED].map(|node| (&site.servers[node], &site.services[node], WEB));
    bed.expect(&[], &probes(&to_itself));
}

#[test]
fn a_policy_change_cuts_the_open_connections_through_a_service_that_it_denies_and_no_others() {
    let mut bed = Bed::start();
    let site = Site::start(&mut bed);
    let rules = json!([{"ports": port_80()}]);
    for policy in [ingress("a/server", rules.clone()), egress("a/client", rules)] {
        let [kept, cut] =
            [80, 81].map(|port| Vec::from_iter(site.paths(Protocol::TCP, port).into_iter().map(Path::open)));
        kept.iter().chain(&cut).for_each(Connection::expect_data);

        bed.apply(std::slice::from_ref(&policy));
        cut.iter().for_each(Connection::await_cut);
        kept.iter().for_each(Connection::expect_data);
        bed.delete(&policy);
    }
}

#[test]
fn the_agent_is_not_ready_while_kube_proxy_uses_ipvs_without_conntrack() {
    let mut bed = Bed::without_agents();
    let netns = bed.node(ROUTED).netns;
    let track = |value| netns.sysctl("ipv4/vs/conntrack", value).unwrap();
    let _proxy = start_proxy(&bed, ROUTED);
    eventually(|| netns.index("kube-ipvs0"));
    track("0");
    let agent = Agent::start(&netns, bed.agent_args(ROUTED));
    agent.await_unready("kube-proxy uses IPVS and net.ipv4.vs.conntrack is 0");
    track("1");
    agent.await_ready();

    // The control: the setting alone, on a node where nothing uses IPVS, is no fault.
    let other = bed.node(BRIDGED).netns;
    other.sysctl("ipv4/vs/conntrack", "0").unwrap();
    bed.machines[BRIDGED].agent = Some(Agent::start(&other, bed.agent_args(BRIDGED)));
    bed.agent(BRIDGED).await_ready();
}

#[test]
fn only_a_dns_pods_answers_through_a_service_open_addresses() {
    let mut bed = Bed::start();
    bed.add_sites();
    let clients = [BRIDGED, ROUTED].map(|node| {
        bed.pod_with(&format!("a/client{node}"), node, |pod| pod.labels(json!({"pod": "client"}))).0
    });
    let servers = [bed.dns_pod("dns", BRIDGED), bed.pod("a/other", ROUTED)];
    let (_nameservers, sites) = (servers.each_ref().map(serve_zone), [1, 2].map(|site| bed.site(site)));
    let services = [BRIDGED, ROUTED].map(|node| publish(&mut bed, node, &servers[node]));
    let _proxies = [BRIDGED, ROUTED].map(|node| start_proxy(&bed, node));
    [BRIDGED, ROUTED].into_iter().for_each(|node| await_proxy(&bed, node));
    let [allowed, denied] =
        sites.each_ref().map(|site| probes(&clients.each_ref().map(|client| (client, site, WEB))));
    bed.enforce(&[allow_only("client", &["*.example.com"])], &[], &[&allowed[..], &denied].concat());
    for (client, family) in clients.iter().flat_map(|client| [(client, 0), (client, 1)]) {
        Resolver::new(client, &services[1], family).look_up("s2.example.com");
        Resolver::new(client, &services[0], family).ask(1, "s1.example.com", family).unwrap();
    }
    bed.expect(&allowed, &denied);
}
