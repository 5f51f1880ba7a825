//! Which answers open an address, and for whom.

use std::net::UdpSocket;

use fixtures::Pod;
use hickory_proto::{
    op::ResponseCode,
    rr::{Name, RData, Record, rdata::CNAME},
};
use netns::{
    Service::Tcp,
    dns::{self, Message},
};
use podfence_e2e::{
    dns::{site_addresses, zone},
    eventually,
};
use serde_json::json;

use super::*;

#[test]
fn a_rule_of_either_tier_opens_the_names_that_it_matches_on_its_ports() {
    let mut stage = Stage::new();
    let mut policy = allow_only("client", &["*.Example.com.", "S9.example.org"]);
    stage.start(&[policy.clone()]);
    stage.expect(&[], &[1, 2, 9]);
    // The last one that is allowed makes sure that the others have been read.
    for name in ["s3.badexample.com", "s4.example.com.evil.test", "s5.s9.example.org", "s1.EXAMPLE.com."] {
        stage.look_up(name);
    }
    stage.look_up("s2.eu.example.com");
    stage.look_up("s9.example.org");
    for client in &stage.clients {
        let resolver = Resolver::new(client, &stage.service, 0);
        [0, 1].into_iter().for_each(|family| _ = resolver.ask(6, "example.com", family).unwrap());
    }
    for tier in ["Admin", "Baseline"] {
        policy["spec"]["tier"] = tier.into();
        stage.bed.apply(&[policy.clone()]);
        stage.expect(&[1, 2, 9], &[3, 4, 5, 6, 7]);
        let site = stage.bed.site(1);
        stage.bed.expect(
            &probes(&[(&stage.clients[0], &site, WEB)]),
            &probes(&[(&stage.clients[0], &site, Tcp(81))]),
        );
    }
}

fn records(owner: &str, site: u16) -> impl Iterator<Item = Record> {
    let owner = Name::from_ascii(owner).unwrap();
    site_addresses(site).map(|address| Record::from_rdata(owner.clone(), 300, address.into())).into_iter()
}

fn alias(owner: &str, target: &str) -> Record {
    let [owner, target] = [owner, target].map(|name| Name::from_ascii(name).unwrap());
    Record::from_rdata(owner, 300, RData::CNAME(CNAME(target)))
}

/// Site 1 is the only one that any of these may open.
fn crooked(question: &Message) -> Vec<Message> {
    let (asked, mut response) = (question.queries[0].name.to_ascii(), dns::response(question, [], 0));
    let of_other = |name: &str, id| {
        zone(&dns::question(id, name, question.queries[0].query_type.to_string() == "AAAA").unwrap())
    };
    let mut before = Vec::new();
    match asked.split('.').next().unwrap() {
        "chain" => {
            response
                .add_answers(records("edge.cdn.test.", 1))
                .add_answer(alias("www.cdn.test.", "EDGE.cdn.test."));
            response.add_answer(alias(&asked, "www.cdn.test.")).add_answers(records("other.example.com.", 2));
            response.add_authorities(records(&asked, 3)).add_additionals(records("edge.cdn.test.", 4));
        }
        "into" => {
            _ = response
                .add_answer(alias(&asked, "api.example.com."))
                .add_answers(records("api.example.com.", 5))
        }
        "circle" => {
            _ = response
                .add_answers([alias(&asked, "a.test."), alias("a.test.", &asked)])
                .add_answers(records("b.test.", 6))
        }
        "failed" => {
            response.add_answers(records(&asked, 7));
            response.metadata.response_code = ResponseCode::ServFail;
        }
        // Another id, and then another name than was asked.
        "stray" => before.push(of_other("s8.stray.example.com", question.id ^ 1)),
        "swapped" => response = of_other("s9.example.com", question.id),
        other => panic!("{other}"),
    }
    before.into_iter().chain([response]).collect()
}

#[test]
fn only_the_end_of_the_chain_from_the_name_that_was_asked_is_opened() {
    let mut stage = Stage::allowing(&["*.example.com"]);
    stage.nameserver = None;
    stage.nameserver = Some(eventually(|| Nameserver::start(&stage.dns_pod, crooked)));
    let allowed = ["circle", "failed", "stray", "swapped", "chain"].map(|name| format!("{name}.example.com"));
    for (client, family) in stage.clients.iter().flat_map(|client| [(client, 0), (client, 1)]) {
        for name in ["into.evil.test"].into_iter().chain(allowed.iter().map(String::as_str)) {
            Resolver::new(client, &stage.service, family).ask(40, name, family).unwrap();
        }
    }
    stage.expect(&[1], &[2, 3, 4, 5, 6, 7, 8, 9]);
    assert_eq!(
        ["opened", "unmatched", "empty", "unasked"].map(|each| stage.total(&answers(each))),
        [4.0, 4.0, 12.0, 8.0]
    );
}

#[test]
fn another_pods_answer_and_any_other_servers_open_nothing() {
    let mut stage = Stage::new();
    let neighbours = NODES.map(|node| client(&mut stage.bed, &format!("a/neighbour{node}"), node));
    // One has the label and one the namespace.
    let labelled = stage.bed.pod_with("a/dns", BRIDGED, |pod| pod.labels(json!({"k8s-app": "kube-dns"}))).0;
    let others = [labelled, stage.bed.pod("kube-system/other", ROUTED), stage.bed.outside.clone()];
    let _nameservers = others.each_ref().map(serve_zone);
    let second = stage.bed.dns_pod("second", ROUTED);
    stage.start(&[allow_only("client", &["*.example.com"])]);

    for node in NODES {
        Resolver::new(&neighbours[node], &stage.service, 0).look_up("s1.example.com");
        stage.expect_for(&neighbours[node], &[1], &[]);
    }
    // The last is a Service that has taken a DNS pod's address, as `externalIPs` can.
    let fronts = [stage.bed.service(20, &others[0]), stage.bed.translate(second.addresses, &others[0])];
    for (server, family) in others.iter().chain(&fronts).flat_map(|server| [(server, 0), (server, 1)]) {
        stage
            .clients
            .iter()
            .for_each(|client| Resolver::new(client, server, family).look_up("s2.example.com"));
    }
    stage.look_up("s3.example.com");
    stage.expect(&[3], &[1, 2]);

    // A pod is trusted only while it has the label.
    stage.bed.apply(&[Pod::new("kube-system/dns", BRIDGED, 2).0]);
    stage.look_up("s4.example.com");
    stage.expect(&[3], &[4]);
}

#[test]
fn an_answer_that_was_not_asked_for_or_has_a_forged_source_opens_nothing() {
    let mut stage = Stage::new();
    let forger = stage.bed.pod("a/forger", BRIDGED);
    let silent = stage.bed.dns_pod("silent", BRIDGED);
    let forger = forging(&forger, silent.addresses);
    let bind = |host: &Host, family: usize| {
        eventually(|| host.netns.enter(|| UdpSocket::bind((host.addresses[family], 53))))
    };
    // Whether an answer arrives that is sent from the silent server's address, to a question or to none.
    let arrives = |client: &Host, sender: &Host, family: usize, site: u16, asks: bool| {
        let resolver = Resolver::new(client, &silent, family);
        let (socket, question) =
            (bind(sender, family), dns::question(site, "example.com", family == 1).unwrap());
        if asks {
            resolver.socket.send_to(&question.to_vec().unwrap(), (resolver.server, 53)).unwrap();
        }
        socket.send_to(&zone(&question).to_vec().unwrap(), resolver.socket.local_addr().unwrap()).unwrap();
        resolver
            .socket
            .set_read_timeout(Some(std::time::Duration::from_millis(if site == 2 { 100 } else { 5000 })))
            .unwrap();
        resolver.socket.recv(&mut [0; 512]).is_ok()
    };
    let each = |stage: &Stage| {
        Vec::from_iter(stage.clients.iter().flat_map(|client| [0, 1].map(|family| (client.clone(), family))))
    };
    assert!(each(&stage).iter().all(|(client, family)| arrives(client, &forger, *family, 1, true)));
    stage.start(&[allow_only("client", &["example.com"])]);
    for (client, family) in each(&stage) {
        assert!(!arrives(&client, &forger, family, 2, true));
        assert!(arrives(&client, &silent, family, 3, false) && arrives(&client, &silent, family, 4, true));
    }
    stage.expect(&[4], &[2, 3]);

    // A pause lets the forgery through, and what it says must not outlast that.
    stage.bed.agent(BRIDGED).run(&["pause", "--for", "1h"]).unwrap();
    let client = stage.clients[BRIDGED].clone();
    assert!([0, 1].into_iter().all(|family| arrives(&client, &forger, family, 5, true)));
    stage.bed.agent(BRIDGED).await_metric("podfence_dns_unread_packets_total", 2.0);
    stage.bed.agent(BRIDGED).run(&["resume"]).unwrap();
    stage.expect(&[4], &[5]);
}

#[test]
fn the_next_pod_at_an_address_inherits_nothing_with_or_without_an_agent() {
    let mut stage = Stage::allowing(&["*.example.com"]);
    for (site, is_away) in [(1, false), (2, true)] {
        stage.look_up(&format!("s{site}.example.com"));
        stage.expect(&[site], &[]);
        for (node, number) in [(BRIDGED, 3), (ROUTED, 2)] {
            stage.bed.machines[node].agent.take_if(|_| is_away);
            // It has the same name, as a StatefulSet's would.
            let pod = Pod::new(&format!("a/client{node}"), node, number).labels(json!({"pod": "client"})).0;
            stage.bed.tear_down(node, &stage.clients[node].clone());
            stage.bed.control.api.delete(&pod);
            stage.clients[node] = stage.bed.wire(node, number);
            stage.bed.control.api.apply(&pod);
            eventually(|| stage.bed.node(node).netns.forget_neighbours());
            if is_away {
                stage.bed.start_agent(node);
                stage.bed.agent(node).await_ready();
            }
        }
        stage.dns_pod.netns.forget_neighbours().unwrap();
        stage.bed.sync();
        stage.look_up("s3.example.com");
        stage.expect(&[3], &[site]);
    }
}

#[test]
fn two_patterns_of_a_pod_that_have_the_same_tag_open_nothing() {
    let alike = ["s1.h45791.example.com", "s1.h81847.example.com"];
    let mut stage = Stage::allowing(&alike[..1]);
    stage.look_up(alike[0]);
    stage.expect(&[1], &[]);
    // What the first has opened does not pass to the second.
    for names in [&alike[1..], &alike] {
        stage.bed.apply(&[allow_only("client", names)]);
        stage.settle();
        stage.look_up(alike[0]);
        stage.expect(&[], &[1]);
    }
    stage.bed.agent(ROUTED).process.await_log(&alike.join(" and "));
}
