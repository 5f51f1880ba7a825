//! A denied flow is an Event on its pod.

use std::{net::UdpSocket, thread, time::Duration};

use netns::Service::{Tcp, Udp};
use podfence_e2e::{BRIDGED, Bed, ROUTED, eventually};
use serde_json::Value;

use crate::support::*;

fn events(bed: &Bed, namespace: &str) -> Vec<Value> {
    let path = format!("/api/v1/namespaces/{namespace}/events?fieldSelector=reason=NetworkPolicyDenied");
    bed.control.api.request("GET", &path, &Value::Null)["items"].as_array().unwrap().clone()
}

#[track_caller]
fn await_event(bed: &Bed, namespace: &str, message: &str) -> Value {
    eventually(|| {
        let all = events(bed, namespace);
        let found = all.iter().find(|event| event["message"].as_str().unwrap().contains(message));
        found.cloned().ok_or(format!("no {message:?} in {all:?}"))
    })
}

/// As the API server counts them.
fn writes(bed: &Bed) -> u64 {
    let metrics = bed.control.api.try_request("GET", "/metrics", &Value::Null).unwrap();
    let is_write = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && line.contains(r#"resource="events""#)
            && [r#"verb="POST""#, r#"verb="PATCH""#].iter().any(|verb| line.contains(verb))
    };
    metrics
        .lines()
        .filter(is_write)
        .map(|line| fixtures::parse::<u64>(line.rsplit(' ').next().unwrap()))
        .sum()
}

#[test]
fn an_event_names_the_peer_the_port_and_the_policy_and_a_scan_takes_few_writes() {
    let mut bed = Bed::without_agents();
    bed.user = "admin";
    let [web, db] = ["told/web", "told/db"].map(|id| bed.pod(id, ROUTED));
    let (stranger, outside) = (bed.pod("secret/hidden", BRIDGED), bed.outside.clone());
    let denied = probes(&[(&web, &db, Tcp(5432)), (&stranger, &db, Udp(9))]);
    bed.expect(&denied, &[]);
    start_enforcing(&mut bed, &[deny_all("told")]);
    bed.expect(&[], &denied);

    let message = format!(
        "Denied egress to pod db ({}) on TCP/5432: no rule of told/deny-all allows it",
        db.addresses[0]
    );
    let pod = bed.control.api.request("GET", "/api/v1/namespaces/told/pods/web", &Value::Null);
    assert_eq!(await_event(&bed, "told", &message)["involvedObject"]["uid"], pod["metadata"]["uid"]);
    for address in stranger.addresses {
        await_event(&bed, "told", &format!("Denied ingress from {address} on UDP/9"));
    }
    let all = Value::from(events(&bed, "told")).to_string();
    assert!(!all.contains("hidden") && !all.contains("secret") && events(&bed, "secret").is_empty(), "{all}");

    let (before, socket) = (writes(&bed), web.netns.enter(|| UdpSocket::bind("0.0.0.0:0")).unwrap());
    for port in 1..=u16::MAX {
        socket.send_to(&[0], (outside.addresses[0], port)).unwrap();
        if port % 2048 == 0 {
            thread::sleep(Duration::from_millis(100));
        }
    }
    await_event(&bed, "told", "and more: no rule of told/deny-all");
    let writes = writes(&bed) - before;
    println!("the scan took {writes} writes");
    assert!((1..=5).contains(&writes), "{writes}");
}
