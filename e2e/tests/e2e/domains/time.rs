//! How long an address is open, and what becomes of its connections.

use std::{
    thread,
    time::{Duration, Instant},
};

use compiler::{TABLE, dns::open_set};
use netlink::Nftables;
use nft::Family;
use podfence_e2e::{Connection, Speaker, Traffic, dns::site_addresses};

use super::*;

/// What the routed node's kernel still gives a site, in seconds.
fn time_left(stage: &Stage, site: u16) -> f64 {
    let mut nftables = stage.bed.node(ROUTED).netns.enter(|| Ok(Nftables::open())).unwrap().unwrap();
    let elements = nftables.tagged_elements(TABLE, &open_set(Family::V6)).unwrap();
    let own = elements.into_iter().filter(|((_, address, _), _)| *address == site_addresses(site)[1]);
    own.map(|(_, left)| left.unwrap().as_secs_f64()).fold(0.0, f64::max)
}

#[test]
fn the_kernel_gives_each_ttl_its_time_and_a_shorter_one_takes_none_away() {
    let stage = Stage::allowing(&["*.example.com"]);
    for (site, ttl) in (1..).zip([0, 1, 23, 24, 30, 76, 300, 86_400, 604_800]) {
        let asked = Instant::now();
        stage.look_up(&format!("s{site}.t{ttl}.example.com"));
        let (left, least) = (time_left(&stage, site), f64::from(ttl + 30));
        assert!(
            left + asked.elapsed().as_secs_f64() >= least && left <= 2.0 * least,
            "{left} s for a TTL of {ttl}"
        );
    }
    stage.look_up("s7.t0.example.com");
    stage.look_up("s1.t300.example.com");
    assert!(time_left(&stage, 7) > 330.0 && time_left(&stage, 1) > 330.0);
}

/// One agent is dead for the whole time, and the other runs.
#[test]
fn an_address_closes_on_time_and_its_connection_lasts_until_the_rule_goes() {
    let mut stage = Stage::allowing(&["*.example.com", "*.example.org"]);
    let asked = Instant::now();
    ["s1.t0.example.com", "s2.t0.example.com", "s3.t0.example.org", "s4.t0.example.com"]
        .into_iter()
        .for_each(|name| stage.look_up(name));
    let answered = Instant::now();
    let connect =
        |site| stage.clients.each_ref().map(|client| Connection::both(client, &stage.bed.site(site), WEB));
    let (mut kept, mut cut) = (connect(1), connect(3));
    stage.bed.machines[BRIDGED].agent = None;
    let sleep_until = |time: Instant| thread::sleep(time.saturating_duration_since(Instant::now()));

    sleep_until(asked + Duration::from_secs(30));
    stage.expect(&[1, 2, 3], &[]);
    stage.look_up("s2.t0.example.com");
    sleep_until(answered + Duration::from_secs(60));
    stage.expect_for(&stage.clients[ROUTED].clone(), &[2], &[1, 3]);
    stage.expect_for(&stage.clients[BRIDGED].clone(), &[], &[1, 2, 3]);

    // A new agent evaluates every connection, and so does the other after an edit.
    stage.bed.start_agent(BRIDGED);
    stage.bed.agent(BRIDGED).await_ready();
    stage.bed.apply(&[allow_only("client", &["*.example.com", "*.example.org", "example.net"])]);
    stage.settle();
    kept.iter_mut().chain(&mut cut).flatten().for_each(Connection::expect_open);
    stage.bed.apply(&[allow_only("client", &["*.example.com"])]);
    stage.settle();
    kept.iter_mut().flatten().for_each(Connection::expect_open);
    cut.iter_mut().flatten().for_each(|connection| connection.expect_cut(Speaker::Server));
}

#[test]
fn an_edit_loses_no_packet_for_a_name_that_is_allowed_before_and_after() {
    let mut stage = Stage::allowing(&["s1.example.com"]);
    ["s1.example.com", "s2.example.com", "s3.example.org"].into_iter().for_each(|name| stage.look_up(name));
    stage.expect(&[1], &[2, 3]);
    let (client, [allowed, denied]) =
        (stage.clients[ROUTED].clone(), [1, 3].map(|site| stage.bed.site(site)));
    let traffic = Traffic::start(&[(&client, &allowed, 80)], &[(&client, &denied, 80)], STEADY);
    for names in [&["*.example.com"][..], &["s1.example.com", "a.test"]].repeat(5) {
        stage.bed.apply(&[allow_only("client", names)]);
        // A name that was looked up before its rule came needs no second lookup.
        if names.len() == 1 { stage.expect(&[1, 2], &[3]) } else { stage.expect(&[1], &[2, 3]) }
    }
    traffic.expect_clean("edits of the names");

    stage.bed.apply(&[allow_only("client", &[])]);
    stage.expect(&[], &[1]);
    let table = stage.bed.machines[ROUTED].table().unwrap();
    assert!(!table.chains.keys().chain(table.sets.keys()).any(|name| name.contains("dns")));
}
