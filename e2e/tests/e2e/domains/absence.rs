//! An agent that is killed, frozen or stopped, and a table that is tampered with.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use nix::sys::signal::Signal;
use podfence_e2e::{Connection, StoppedThread};

use super::*;

#[test]
fn dns_flows_a_second_after_the_agent_is_killed_or_frozen_and_a_new_agent_keeps_what_is_open() {
    let mut stage = Stage::new();
    let plain = stage.bed.pod("a/plain", ROUTED);
    stage.start(&[allow_only("client", &["*.example.com", "s5.example.org"]), allow_only("plain", &[])]);
    stage.look_up("s1.example.com");
    stage.look_up("s5.example.org");

    // While answers are still being held, one gets stuck, but not that of a pod with no domain rule.
    let stuck = StoppedThread::idle(&stage.bed.agent(ROUTED).process, "dns");
    let held = Resolver::new(&stage.clients[ROUTED], &stage.service, 0);
    held.socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
    assert!(held.ask(1, "s2.example.com", 0).is_err());
    Resolver::new(&plain, &stage.service, 0).look_up("s2.example.com");
    drop(stuck);

    stage.bed.machines[BRIDGED].agent = None;
    stage.bed.agent(ROUTED).process.signal(Signal::SIGSTOP);
    thread::sleep(Duration::from_secs(1));
    stage.look_up("s3.example.com");
    stage.expect(&[1], &[3]);

    stage.bed.agent(ROUTED).process.signal(Signal::SIGCONT);
    stage.look_up("s4.example.com");
    let (client, site) = (stage.clients[ROUTED].clone(), stage.bed.site(4));
    stage.bed.await_verdicts(&probes(&[(&client, &site, WEB)]), &[]);
    stage.bed.restart_with(stage.bed.settings.clone());
    stage.expect(&[1, 5], &[6]);
    let names = &stage.bed.agent(BRIDGED).status()["pods"][0]["learned"]["names"];
    assert_eq!([&names[0]["name"], &names[1]["name"]], ["*.example.com", "s5.example.org"]);
    stage.look_up("s6.example.com");
    stage.expect(&[1, 5, 6], &[]);
    assert_eq!(stage.total("podfence_commits_total"), 0.0);
}

#[test]
fn a_rule_that_is_widened_while_the_agent_is_away_keeps_its_addresses_and_connections() {
    let mut stage = Stage::allowing(&["s1.example.com", "s2.example.org"]);
    ["s1.example.com", "s2.example.org"].into_iter().for_each(|name| stage.look_up(name));
    let mut connections = Connection::both(&stage.clients[ROUTED], &stage.bed.site(1), WEB);
    stage.bed.machines.iter_mut().for_each(|machine| machine.agent = None);
    start_enforcing(&mut stage.bed, &[allow_only("client", &["*.example.com"])]);
    stage.settle();
    stage.expect(&[1], &[2]);
    connections.iter_mut().for_each(Connection::expect_open);
    assert_eq!(stage.total("podfence_revoked_flows_total"), 0.0);
}

#[test]
fn a_pause_holds_no_answer() {
    let stage = Stage::allowing(&["*.example.com"]);
    let (agent, resolver) =
        (stage.bed.agent(ROUTED), Resolver::new(&stage.clients[ROUTED], &stage.service, 0));
    // The agent cannot tell that this loses what it sends on.
    load(
        &stage.bed.node(ROUTED),
        "table inet lossy { chain out { type filter hook output priority 0; udp sport 53 udp dport set 9; }; }",
    );
    resolver.socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    assert!(resolver.ask(1, "s1.example.com", 0).is_err());
    agent.run(&["pause", "--for", "1h"]).unwrap();
    stage.look_up("s1.example.com");
}

#[test]
fn an_agent_that_is_stopped_loses_no_answer() {
    let mut stage = Stage::allowing(&["*.example.com"]);
    let (resolver, is_over) =
        (Resolver::new(&stage.clients[ROUTED], &stage.service, 0), AtomicBool::new(false));
    let agent = stage.bed.machines[ROUTED].agent.take().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..100_000).take_while(|_| !is_over.load(Relaxed)) {
                resolver.look_up("s1.example.com");
                thread::sleep(Duration::from_millis(1));
            }
        });
        agent.await_at_least(&answers("opened"), 10.0);
        assert!(agent.process.terminate().success());
        thread::sleep(Duration::from_millis(100));
        is_over.store(true, Relaxed);
    });
}

#[test]
fn a_repair_leaves_what_is_open_and_brings_back_what_was_flushed() {
    let mut stage = Stage::allowing(&["*.example.com"]);
    stage.look_up("s1.example.com");
    let (client, [open, closed]) = (stage.clients[ROUTED].clone(), [1, 2].map(|site| stage.bed.site(site)));
    for edit in
        ["flush table inet podfence", "flush set inet podfence dns_open4", "delete table inet podfence"]
    {
        load(&stage.bed.node(ROUTED), edit);
        stage.bed.sync();
        stage.bed.await_verdicts(&probes(&[(&client, &open, WEB)]), &probes(&[(&client, &closed, WEB)]));
    }
    stage.look_up("s2.example.com");
    stage.bed.await_verdicts(&probes(&[(&client, &closed, WEB)]), &[]);
}
