//! A thread that is stuck holds no other up, fills no queue, and shows in `/healthz`.

use fixtures::policy;
use netns::Service::Udp;
use podfence_e2e::{Agent, Api, BRIDGED, Bed, ROUTED, StoppedThread, collection, eventually, usage, within};
use serde_json::{Value, json};

use crate::support::*;

const LOOP_AGE: &str = r#"podfence_heartbeat_age_seconds{thread="main-loop"}"#;

fn liveness(agent: &Agent) -> (u16, String) {
    agent.get(20244, "/healthz").unwrap()
}

fn many_ports(first: u16, count: u16) -> Value {
    json!({"ports": Vec::from_iter((0..count).map(|index| json!({"protocol": "UDP", "port": first + 2 * index})))})
}

#[test]
fn liveness_fails_while_the_loop_or_the_watches_make_no_progress() {
    let bed = Bed::start();
    let agents = [bed.agent(BRIDGED), bed.agent(ROUTED)];
    let stopped = [("main-loop", agents[0]), ("podfence", agents[1])]
        .map(|(thread, agent)| StoppedThread::idle(&agent.process, thread));
    assert_eq!(agents.map(|agent| liveness(agent).0), [200, 200]);
    for (agent, thread) in agents.into_iter().zip(["main-loop", "watches"]) {
        let lines =
            within(150, || Some(liveness(agent)).filter(|(code, _)| *code == 503).ok_or("it is live")).1;
        assert!(lines.starts_with(&format!("the thread {thread} has made no progress")), "{lines}");
        assert_eq!(lines.lines().count(), 1, "{lines}");
    }
    drop(stopped);
    for agent in agents {
        eventually(|| Some(liveness(agent)).filter(|(code, _)| *code == 200).ok_or("it is not live"));
    }
}

#[test]
fn each_batch_of_a_long_commit_is_progress() {
    let mut bed = Bed::start();
    let _pod = bed.pod("a/pod", ROUTED);
    bed.apply(&[deny_all("a")]);
    let block = |index: u32| json!({"ipBlock": {"cidr": format!("{}/32", std::net::Ipv4Addr::from_bits(0x0b00_0000 + 2 * index))}});
    let agent = bed.machines[ROUTED].agent.take().unwrap();
    let mut main_loop = StoppedThread::idle(&agent.process, "main-loop");
    bed.control.api.apply(&ingress("a/pod", json!([{"from": Vec::from_iter((0..30_000).map(block))}])));
    agent.await_metric("podfence_queued_objects", 1.0);
    main_loop.run_until_send(150_000);
    agent.await_at_least(LOOP_AGE, 5.0);
    let before = [LOOP_AGE, "podfence_commits_total"].map(|series| agent.metric(series));
    main_loop.run_until_send(150_000);
    assert!(agent.metric(LOOP_AGE) < before[0]);
    assert_eq!(agent.metric("podfence_commits_total"), before[1], "both batches are of one commit");
}

#[test]
fn a_scrape_that_is_stuck_in_the_kernel_holds_up_no_commit_and_no_probe() {
    let mut bed = Bed::start();
    let ((pod, object), outside) = (bed.pod_with("a/pod", ROUTED, |pod| pod), bed.outside.clone());
    bed.apply(&[deny_all("a")]);
    let (agent, denied) = (bed.machines[ROUTED].agent.take().unwrap(), packets("denied", "a", "ingress"));
    send(&outside, &pod, 0, 81, 10);
    let mut rendering = StoppedThread::idle(&agent.process, "metrics");
    std::thread::scope(|scope| {
        let scrape = scope.spawn(|| agent.metric(&denied));
        // By then it has read some counters, which the loop's reading outdates.
        (0..6).for_each(|_| rendering.run_until_send(1));
        send(&outside, &pod, 0, 81, 5);
        // The loop reads the counters before an address goes.
        bed.control.api.delete(&object.0);
        eventually(|| {
            Some(agent.status()).filter(|status| status["pods"] == json!([])).ok_or("the pod stays")
        });
        agent.await_ready();
        drop(rendering);
        assert_eq!(scrape.join().unwrap(), 15.0);
    });
    assert_eq!(agent.metric(&packets("denied", "", "ingress")), 0.0, "no packet is counted twice");
}

#[test]
fn a_scrape_waits_for_no_request_that_the_loop_makes_of_the_kernel() {
    let mut bed = Bed::start();
    let ((pod, object), outside) = (bed.pod_with("a/pod", ROUTED, |pod| pod), bed.outside.clone());
    bed.apply(&[deny_all("a")]);
    let (agent, denied) = (bed.machines[ROUTED].agent.take().unwrap(), packets("denied", "a", "ingress"));
    let mut main_loop = StoppedThread::idle(&agent.process, "main-loop");
    let (commits, mut sent) = (agent.metric("podfence_commits_total"), 0.0);
    bed.control.api.delete(&object.0);
    agent.await_metric("podfence_queued_objects", 1.0);
    // The loop reads the counters with a request for each set.
    for _ in 0..8 {
        main_loop.run_until_send(1);
        send(&outside, &pod, 0, 81, 1);
        sent += 1.0;
        assert_eq!(agent.metric(&denied), sent);
    }
    drop(main_loop);
    agent.await_at_least("podfence_commits_total", commits + 1.0);
    assert_eq!(agent.metric(&denied), sent);
}

#[test]
fn only_the_newest_version_of_a_policy_waits_for_the_loop() {
    const EDITS: u16 = 40;
    let mut bed = Bed::start();
    let (pod, outside) = (bed.pod("a/pod", ROUTED), bed.outside.clone());
    let version = |port: u16| {
        let rules = [udp(port)].into_iter().chain((0..10_000).map(|_| many_ports(1000, 1)));
        policy("a/large", json!({"podSelector": {}, "ingress": Vec::from_iter(rules)}))
    };
    bed.machines[BRIDGED].agent = None;
    bed.apply(&[version(80)]);
    let agent = bed.machines[ROUTED].agent.take().unwrap();
    let (events, resident) =
        (r#"podfence_events_total{kind="NetworkPolicy"}"#, || usage::resident(agent.process.id()));
    let (main_loop, seen) = (StoppedThread::idle(&agent.process, "main-loop"), agent.metric(events));
    let mut edit = |numbers: std::ops::RangeInclusive<u16>| {
        for number in numbers {
            bed.control.api.apply(&version(if number == EDITS { 81 } else { 100 + number }));
            agent.await_at_least(events, seen + f64::from(number));
        }
        resident()
    };
    let (before, after) = (edit(1..=10), edit(11..=EDITS));
    println!("the agent went from {before:.0} to {after:.0} MiB");
    assert_eq!(agent.metric("podfence_queued_objects"), 1.0);
    assert!(after - before < 8.0, "from {before} to {after} MiB");
    drop(main_loop);
    bed.await_verdicts(&probes(&[(&outside, &pod, Udp(81))]), &probes(&[(&outside, &pod, Udp(80))]));
}

/// Deletes a collection from the API server, which other tests use next.
struct Cleanup<'a>(&'a Api, String);

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        // The server gives a request a minute, which may not be enough.
        _ = (0..10).find(|_| self.0.try_request("DELETE", &self.1, &Value::Null).is_ok());
    }
}

#[test]
fn a_watch_stops_reading_while_the_queue_is_full_and_loses_nothing() {
    const BOUND: usize = 10_000;
    const MORE: usize = 50;
    let mut bed = Bed::without_agents();
    let (pod, outside) = (bed.pod("a/pod", ROUTED), bed.outside.clone());
    bed.start_agent(ROUTED);
    bed.agent(ROUTED).await_ready();
    let denied = probes(&[(&outside, &pod, ECHO)]);
    bed.expect(&denied, &[]);
    let (agent, api) = (bed.agent(ROUTED), &bed.control.api);
    let main_loop = StoppedThread::idle(&agent.process, "main-loop");
    let numbered =
        |number: usize| policy(&format!("a/p{number}"), json!({"podSelector": named("none")["podSelector"]}));
    let cleanup = Cleanup(api, collection(&deny_all("a")));
    (0..BOUND + MORE).for_each(|number| api.create(&numbered(number)));
    api.create(&deny_all("a"));
    agent.await_at_least("podfence_watch_stalls_total", 1.0);
    assert_eq!(agent.metric("podfence_queued_objects"), BOUND as f64);
    drop(main_loop);
    agent.await_metric(r#"podfence_model_objects{kind="NetworkPolicy"}"#, (BOUND + MORE + 1) as f64);
    bed.machines[ROUTED].agent = None;
    drop(cleanup);
    bed.expect(&[], &denied);
}
