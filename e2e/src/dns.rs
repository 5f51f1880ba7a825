//! Sites outside the cluster, and a zone whose names say which of them they stand for.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket},
    sync::atomic::{AtomicU16, Ordering::Relaxed},
    time::Duration,
};

use fixtures::{cluster_policy, parse};
use netns::{
    Host,
    dns::{self, Message, Nameserver},
};
use serde_json::{Value, json};

use crate::{BRIDGED, Bed, Machine, ROUTED, ip, nft};

const RANGES: [&str; 2] = ["198.18.0.0/16", "fd00:198::/64"];

pub fn site_addresses(number: u16) -> [IpAddr; 2] {
    let [high, low] = number.to_be_bytes();
    [Ipv4Addr::new(198, 18, high, low).into(), Ipv6Addr::new(0xfd00, 0x198, 0, 0, 0, 0, 0, number).into()]
}

/// A label `s7` stands for site 7, `s7-9` for three sites, and `t0` for a TTL of 0 and not 300. A name with no
/// site stands for the one whose number is the question's id.
pub fn zone(question: &Message) -> Message {
    let name = question.queries[0].name.to_ascii().to_lowercase();
    let after = |letter| {
        name.split('.')
            .find_map(|label| label.strip_prefix(letter).filter(|rest| rest.starts_with(char::is_numeric)))
    };
    let sites = after('s').map_or(question.id..=question.id, |sites| {
        let (first, last) = sites.split_once('-').unwrap_or((sites, sites));
        parse(first)..=parse(last)
    });
    dns::response(question, sites.flat_map(site_addresses), after('t').map_or(300, parse))
}

pub fn serve_zone(host: &Host) -> Nameserver {
    Nameserver::start(host, |question| Vec::from_iter((!question.queries.is_empty()).then(|| zone(question))))
        .unwrap()
}

/// Lets the pods of this name use any DNS server, and reach these names on port 80 and nothing else.
pub fn allow_only(pod: &str, names: &[&str]) -> Value {
    let on =
        |port: u16| ["tcp", "udp"].map(|protocol| json!({protocol: {"destinationPort": {"number": port}}}));
    let all = json!([{"networks": ["0.0.0.0/0", "::/0"]}]);
    let mut egress = vec![json!({"action": "Accept", "to": all, "protocols": on(53)})];
    egress.extend(
        (!names.is_empty())
            .then(|| json!({"action": "Accept", "to": [{"domainNames": names}], "protocols": on(80)})),
    );
    egress.push(json!({"action": "Deny", "to": all}));
    let subject = json!({"pods": {"podSelector": {"matchLabels": {"pod": pod}}}});
    cluster_policy(
        &format!("{pod}-names"),
        json!({"tier": "Admin", "priority": 5, "subject": subject, "egress": egress}),
    )
}

/// Asks one server in one family.
pub struct Resolver {
    pub socket: UdpSocket,
    pub server: IpAddr,
}

impl Resolver {
    pub fn new(client: &Host, server: &Host, family: usize) -> Self {
        let socket = client.netns.enter(|| UdpSocket::bind((client.addresses[family], 0))).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        Self { socket, server: server.addresses[family] }
    }

    pub fn ask(&self, id: u16, name: &str, family: usize) -> io::Result<Vec<IpAddr>> {
        dns::ask(&self.socket, self.server, &dns::question(id, name, family == 1)?)
    }

    /// Gets a name's addresses in both families.
    #[track_caller]
    pub fn look_up(&self, name: &str) {
        static ID: AtomicU16 = AtomicU16::new(0);
        for family in [0, 1] {
            assert!(!self.ask(ID.fetch_add(1, Relaxed), name, family).unwrap().is_empty(), "{name}");
        }
    }
}

impl Bed {
    /// Gives the outside host the addresses of all sites.
    pub fn add_sites(&self) {
        self.outside.netns.sysctl("ipv6/ip_nonlocal_bind", "1").unwrap();
        for (range, gateway) in RANGES.into_iter().zip(self.outside.addresses) {
            ip(&self.outside.netns, &format!("route add local {range} dev lo"));
            for node in [BRIDGED, ROUTED] {
                self.node(node).netns.add_route(parse(range), Machine::UPLINK, Some(gateway)).unwrap();
            }
        }
    }

    pub fn site(&self, number: u16) -> Host {
        Host { netns: self.outside.netns.clone(), addresses: site_addresses(number) }
    }

    /// One whose answers count. Nothing listens in it yet.
    pub fn dns_pod(&mut self, name: &str, node: usize) -> Host {
        self.pod_with(&format!("kube-system/{name}"), node, |pod| pod.labels(json!({"k8s-app": "kube-dns"})))
            .0
    }

    /// Has both nodes translate `front`'s addresses to a backend's, as kube-proxy does for a Service.
    pub fn translate(&self, front: [IpAddr; 2], backend: &Host) -> Host {
        let ([front4, front6], [v4, v6]) = (front, backend.addresses);
        let rules = format!("ip daddr {front4} dnat ip to {v4}; ip6 daddr {front6} dnat ip6 to {v6};");
        let table = format!(
            "table inet proxy {{ chain services {{ type nat hook prerouting priority -100; {rules} }}; }}"
        );
        [BRIDGED, ROUTED]
            .into_iter()
            .for_each(|node| _ = nft(&self.node(node).netns, &["-f", "/dev/stdin"], &table));
        Host { netns: backend.netns.clone(), addresses: front }
    }

    /// A Service with the addresses of this host number.
    pub fn service(&self, number: u8, backend: &Host) -> Host {
        self.translate(
            [format!("10.96.0.{number}"), format!("fd00:96::{number}")].map(|text| parse(&text)),
            backend,
        )
    }
}
