//! A pod that looks up too much harms only itself.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use netns::dns;
use podfence_e2e::{Connection, StoppedThread, eventually};

use super::*;

const ADDRESSES: &str = "podfence_dns_addresses";

#[test]
fn a_pod_past_its_limits_loses_its_oldest_addresses_but_no_connection_and_no_other_pods() {
    let mut stage = Stage::new();
    let greedy = client(&mut stage.bed, "a/greedy", ROUTED);
    stage.start(&[allow_only("client", &["*.example.com"])]);
    stage.look_up("s1.example.com");
    let resolver = Resolver::new(&greedy, &stage.service, 0);
    resolver.look_up("s2-3.example.com");
    let mut connections = Connection::both(&greedy, &stage.bed.site(2), WEB);

    let agent = stage.bed.agent(ROUTED);
    let stuck = StoppedThread::idle(&agent.process, "dns-sweeper");
    (1..=45).for_each(|hundred| resolver.look_up(&format!("s{hundred}00-{hundred}99.example.com")));
    assert!(agent.metric(&answers("over_limit")) > 0.0);
    agent.process.await_log("too many names or addresses: a/greedy");
    drop(stuck);
    agent.await_metric(ADDRESSES, 4096.0 + 2.0);
    let (oldest, newest) = (stage.bed.site(3), stage.bed.site(4000));
    stage.bed.await_verdicts(&probes(&[(&greedy, &newest, WEB)]), &probes(&[(&greedy, &oldest, WEB)]));
    resolver.look_up("s5000.example.com");
    stage.expect_for(&greedy, &[5000], &[4599]);
    stage.expect(&[1], &[5000]);

    stage.bed.restart_with(stage.bed.settings.clone());
    stage.settle();
    connections.iter_mut().for_each(Connection::expect_open);
}

#[test]
fn a_flood_of_queries_costs_another_pod_no_answer_and_no_first_packet() {
    let mut stage = Stage::new();
    let flooder = client(&mut stage.bed, "a/flooder", ROUTED);
    // It has a server to itself, whose own queue would otherwise lose the other's questions.
    let flooded = stage.bed.dns_pod("flooded", ROUTED);
    let _nameserver = serve_zone(&flooded);
    stage.start(&[allow_only("client", &["*.example.com"])]);
    let (flood, is_over) = (Resolver::new(&flooder, &flooded, 0), AtomicBool::new(false));
    let question = dns::question(1, "s1-20.example.com", false).unwrap().to_vec().unwrap();
    let client = stage.clients[ROUTED].clone();
    thread::scope(|scope| {
        scope.spawn(|| {
            for count in (0..10_000_000).take_while(|_| !is_over.load(Relaxed)) {
                _ = flood
                    .socket
                    .send_to(if count % 20 == 0 { &[0; 60_000] } else { &question }, (flood.server, 53));
            }
        });
        let unread = || stage.bed.agent(ROUTED).metric("podfence_dns_unread_packets_total");
        eventually(|| (unread() > 10_000.0).then_some(()).ok_or("no flood"));
        let made = super::first_packets::connect_at_once(&stage, &client, &stage.service, 0, 100..300);
        is_over.store(true, Relaxed);
        assert_eq!(made, 200);
    });
    assert_eq!(stage.total(&packets("denied", "a", "egress")), 0.0);
}
