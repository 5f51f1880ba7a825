//! A connection that is made the moment its address is known.

use std::{
    io::{Read, Write},
    net::{IpAddr, TcpListener, TcpStream},
    thread,
    time::Duration,
};

use compiler::DenyAction;
use netns::dns;
use podfence_e2e::{
    StoppedThread,
    dns::{site_addresses, zone},
    eventually,
};

use super::*;

/// A process that another test has just forked may still hold the last one.
fn listen(host: &Host, port: u16) -> TcpListener {
    eventually(|| host.netns.enter(|| TcpListener::bind(("::", port))))
}

/// Returns how many connections in a row, each to a fresh address, were made with their first SYN.
pub fn connect_at_once(
    stage: &Stage,
    client: &Host,
    server: &Host,
    family: usize,
    sites: std::ops::Range<u16>,
) -> usize {
    let listener = listen(&stage.bed.outside, 80);
    let resolver = Resolver::new(client, server, family);
    let connects = |site: &u16| {
        let address = resolver.ask(*site, "fresh.example.com", family).unwrap()[0];
        // The first retransmission comes after a second.
        let stream = TcpStream::connect_timeout(&(address, 80).into(), Duration::from_millis(950));
        stream.and_then(|_| listener.accept()).is_ok()
    };
    client.netns.enter(|| Ok(sites.take_while(connects).count())).unwrap()
}

#[test]
fn a_thousand_connections_in_a_row_lose_no_first_packet_unless_holding_is_off() {
    let mut stage = Stage::new();
    let remote = stage.bed.dns_pod("other", ROUTED);
    let (_nameserver, services) =
        (serve_zone(&remote), [stage.service.clone(), stage.bed.service(11, &remote)]);
    stage.start(&[allow_only("client", &["fresh.example.com"])]);
    stage.expect(&[], &[1]);
    let denied = stage.total(&packets("denied", "a", "egress"));
    for (node, family, dns_node) in (0..8).map(|bits| (bits >> 2, bits >> 1 & 1, bits & 1)) {
        let first = 1000 * (1 + dns_node as u16);
        let made =
            connect_at_once(&stage, &stage.clients[node], &services[dns_node], family, first..first + 1000);
        assert_eq!(made, 1000, "node {node}, family {family}, DNS on node {dns_node}");
    }
    assert_eq!(stage.total(&packets("denied", "a", "egress")), denied);
    assert_eq!(stage.total(&answers("opened")), 8000.0);

    stage.bed.extra_flags.push("--hold-dns-answers=false".into());
    stage.bed.restart_with(stage.bed.settings.clone());
    let made = connect_at_once(&stage, &stage.clients[BRIDGED], &stage.service, 0, 5000..6000);
    assert!(made < 1000 && stage.bed.agent(BRIDGED).metric(&packets("denied", "a", "egress")) > 0.0);
}

#[test]
fn an_answer_waits_for_no_commit_and_one_in_fragments_is_sent_on_whole() {
    let mut stage = Stage::allowing(&["*.example.com"]);
    let commits = stage.total("podfence_commits_total");
    for node in NODES {
        let _stuck = StoppedThread::idle(&stage.bed.agent(node).process, "main-loop");
        // The server is asked directly, and 200 IPv6 addresses take four packets.
        let resolver = Resolver::new(&stage.clients[node], &stage.dns_pod, 1 - node);
        assert_eq!(
            [0, 1].map(|family| resolver.ask(1, "s100-299.example.com", family).unwrap().len()),
            [200; 2]
        );
    }
    stage.expect(&[100, 200, 299], &[99, 300]);
    assert_eq!(stage.total("podfence_commits_total"), commits);
}

/// The server writes each answer in pieces, and the client asks twice before it reads.
fn look_up_by_tcp(client: &Host, server: &Host, front: IpAddr, name: &str, then: impl FnOnce() + Send) {
    let listener = listen(server, 53);
    let framed = |message: dns::Message| {
        let bytes = message.to_vec().unwrap();
        [&(bytes.len() as u16).to_be_bytes()[..], &bytes].concat()
    };
    let read = |stream: &mut TcpStream| {
        let mut length = [0; 2];
        stream.set_read_timeout(Some(Duration::from_secs(10))).and(stream.read_exact(&mut length)).unwrap();
        let mut bytes = vec![0; u16::from_be_bytes(length).into()];
        stream.read_exact(&mut bytes).unwrap();
        dns::Message::from_vec(&bytes).unwrap()
    };
    let mut stream = client
        .netns
        .enter(|| TcpStream::connect_timeout(&(front, 53).into(), Duration::from_secs(10)))
        .unwrap();
    let mut served = listener.accept().unwrap().0;
    served.set_nodelay(true).unwrap();
    stream.write_all(&[false, true].map(|v6| framed(dns::question(7, name, v6).unwrap())).concat()).unwrap();
    let responses = [(); 2].map(|()| framed(zone(&read(&mut served)))).concat();
    let ask = || {
        [&responses[..1], &responses[1..700], &responses[700..]]
            .iter()
            .for_each(|part| served.write_all(part).unwrap());
        assert_eq!([(); 2].map(|()| read(&mut stream).answers.len()), [500; 2]);
        then();
        Ok(())
    };
    client.netns.enter(ask).unwrap();
}

#[test]
fn hundreds_of_addresses_by_tcp_are_opened_and_no_early_connection_is_refused() {
    let mut stage = Stage::new();
    stage.bed.settings.deny_action = DenyAction::Reject;
    stage.start(&[allow_only("client", &["*.example.com"])]);
    let _listener = listen(&stage.bed.outside, 80);
    let connect = |site, family: usize| {
        TcpStream::connect_timeout(&(site_addresses(site)[family], 80).into(), Duration::from_secs(10))
    };
    for node in NODES {
        let (client, agent) = (&stage.clients[node], stage.bed.agent(node));
        let refusal = client.netns.enter(|| connect(1499, 1 - node)).unwrap_err();
        assert_eq!(refusal.kind(), std::io::ErrorKind::ConnectionRefused);
        // The agent is sure to be late, and the connection is of the other family than the lookup.
        let (stuck, (early, is_early)) =
            (StoppedThread::idle(&agent.process, "dns"), std::sync::mpsc::channel());
        thread::scope(|scope| {
            scope.spawn(|| {
                look_up_by_tcp(
                    client,
                    &stage.dns_pod,
                    stage.service.addresses[node],
                    "s1000-1499.example.com",
                    || {
                        early.send(()).unwrap();
                        connect(1499, 1 - node).unwrap();
                    },
                );
            });
            is_early.recv_timeout(Duration::from_secs(30)).unwrap();
            agent.await_at_least(&packets("denied", "a", "egress"), 2.0);
            drop(stuck);
        });
        agent.await_metric(&answers("opened"), 2.0);
        client.netns.enter(|| connect(1000, 0).and(connect(1250, 1))).unwrap();
        assert!(client.netns.enter(|| connect(1500, 0)).is_err());
    }
}

#[test]
fn a_cache_on_the_node_counts_once_it_is_named_tracked_or_not() {
    let mut stage = Stage::new();
    let caches = NODES.map(|node| add_alias(&stage.bed.node(node), "lo", ["169.254.20.10", "fd00:20::10"]));
    // A server ends at its first error, so each later answer shows that holding gave it none.
    let _nameservers = caches.each_ref().map(serve_zone);
    let look_up = |stage: &Stage, name| {
        NODES
            .into_iter()
            .for_each(|node| Resolver::new(&stage.clients[node], &caches[node], node).look_up(name));
    };
    stage.start(&[allow_only("client", &["*.example.com"])]);
    look_up(&stage, "s1.example.com");
    stage.expect(&[], &[1]);

    stage.bed.extra_flags.push("--dns-servers=169.254.20.10,fd00:20::10".into());
    stage.bed.restart_with(stage.bed.settings.clone());
    look_up(&stage, "s2.example.com");
    stage.expect(&[2], &[1]);
    for (node, family) in [(BRIDGED, 0), (BRIDGED, 1), (ROUTED, 0), (ROUTED, 1)] {
        let untracked = "table inet cache {
            chain asked { type filter hook prerouting priority raw; th dport 53 fib daddr type local notrack; }
            chain answered { type filter hook output priority raw; th sport 53 notrack; }
        }";
        load(&stage.bed.node(node), untracked);
        assert_eq!(connect_at_once(&stage, &stage.clients[node], &caches[node], family, 100..200), 100);
    }
    assert_eq!(stage.total(&answers("unasked")) + stage.total("podfence_dns_lost_answers_total"), 0.0);
}

#[test]
fn a_datagram_that_was_cut_passes_again_once_its_address_is_answered() {
    let mut stage = Stage::new();
    let (client, site) = (stage.clients[ROUTED].clone(), stage.bed.site(1));
    stage.start(&[allow_only("other", &[])]);
    let mut connections = podfence_e2e::Connection::both(&client, &site, ECHO);
    stage.bed.apply(&[allow_only("client", &["*.example.com"])]);
    stage.bed.agent(ROUTED).await_revoked(2);
    connections.iter_mut().for_each(|each| each.expect_cut(podfence_e2e::Speaker::Client));
    stage.look_up("s1.example.com");
    connections.iter_mut().for_each(podfence_e2e::Connection::await_open);
}

#[test]
fn a_firewall_that_drops_what_the_agent_sends_on_ends_the_holding_and_not_dns() {
    let mut stage = Stage::allowing(&["*.example.com"]);
    let firewall =
        "table inet firewall { chain out { type filter hook output priority 0; udp sport 53 drop; }; }";
    load(&stage.bed.node(ROUTED), firewall);
    let (client, agent) = (stage.clients[ROUTED].clone(), stage.bed.agent(ROUTED));
    let resolver = Resolver::new(&client, &stage.service, 0);
    resolver.socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    eventually(|| resolver.ask(1, "s1.example.com", 0));
    agent.process.await_log("a firewall on the node drops those");
    stage.look_up("s2.example.com");
    let site = stage.bed.site(2);
    stage.bed.await_verdicts(&probes(&[(&client, &site, WEB)]), &[]);

    load(&stage.bed.node(ROUTED), "delete table inet firewall");
    let holding =
        || podfence_e2e::nft(&stage.bed.node(ROUTED).netns, &["list set inet podfence dns_holding"], "");
    eventually(|| holding().contains("udp").then_some(()).ok_or("answers are not held again"));
}
