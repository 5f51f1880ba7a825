//! The bridge table, over random clusters.

use std::net::IpAddr;

use engine::Engine;
use fixtures::{
    NODES,
    random::{World, flows},
};
use nft::{Element, Hook, Packet, Table};
use podfence_compiler::{Compiler, Effect, PodBridges, Settings, Topology, Veth, inspect};
use policy::{Cluster, Direction, Protocol};

use crate::node::{packet, perform};

/// Each address has a port of its own.
fn port(address: IpAddr) -> u32 {
    match address {
        IpAddr::V4(v4) => 1000 + u32::from(v4.octets()[3]),
        IpAddr::V6(v6) => 2000 + u32::from(v6.octets()[15]),
    }
}

fn topology(engine: &Engine, port: impl Fn(IpAddr) -> u32) -> Topology {
    let veth = |address| Veth { index: port(address), bridge: Some(1), mac: None, is_router: false };
    Topology {
        bridges: Some(PodBridges::default()),
        bindings: engine.local_addresses().map(|address| (address, Some(veth(address)))).collect(),
        ..Topology::default()
    }
}

fn one_isolated_pod() -> Cluster {
    let objects = [
        fixtures::namespace("a", serde_json::json!({})),
        fixtures::Pod::new("a/pod", 0, 2).0,
        fixtures::policy("a/deny", serde_json::json!({})),
    ];
    fixtures::model(&objects)
}

fn fresh(cluster: &Cluster) -> (Compiler, Engine) {
    let (mut compiler, engine) = Compiler::of(cluster, NODES[0].into(), Settings::default());
    compiler.set_topology(&topology(&engine, port));
    (compiler, engine)
}

#[test]
fn multicast_reaches_a_port_if_a_unicast_datagram_would_pass_its_ingress() {
    let flows =
        Vec::from_iter(flows().into_iter().filter(|flow| matches!(flow.port, Some((Protocol::Udp, _)))));
    let (mut passed, mut denied) = (0, 0);
    for seed in 0..300 {
        let cluster = World::new(seed).model();
        let (compiler, _) = fresh(&cluster);
        let (Some(bridge), is_local) = (&compiler.bridge, inspect::is_local(compiler.table())) else {
            continue;
        };
        for flow in flows.iter().filter(|flow| flow.source != flow.destination && is_local(flow.destination))
        {
            let group = fixtures::parse(if flow.source.is_ipv4() { "224.0.0.251" } else { "ff02::fb" });
            let output = Some(port(flow.destination));
            let trace = bridge.table().trace(
                Hook::Postrouting,
                &Packet { destination: group, output, on_veths: true, ..packet(flow) },
            );
            let expected = cluster.evaluate(flow)[Direction::Ingress].passes();
            // What is routed in from elsewhere may be denied more than it must.
            let is_right =
                if is_local(flow.source) { trace.accepted == expected } else { expected || !trace.accepted };
            assert!(is_right, "seed {seed}: {flow:?} should pass: {expected}\n{trace}");
            *if expected { &mut passed } else { &mut denied } += usize::from(is_local(flow.source));
        }
    }
    assert!(passed > 1_000 && denied > 500, "the clusters are too uniform: {passed} passed, {denied} denied");
}

#[test]
fn its_commits_add_up_to_the_table_from_scratch() {
    let mut changes = 0;
    for seed in 0..40 {
        let (mut world, mut table) = (World::new(seed), Table::default());
        let mut cluster = world.model();
        let (mut compiler, mut engine) = fresh(&cluster);
        for _ in 0..15 {
            world.step();
            world.model().since(&cluster).into_iter().for_each(|event| engine.apply(event));
            cluster = world.model();
            compiler.apply(engine.changes());
            compiler.set_topology(&topology(&engine, port));
            let Some(bridge) = &mut compiler.bridge else {
                table = Table::default();
                continue;
            };
            let plan = bridge.plan();
            plan.iter().flat_map(|commit| &commit.ops).for_each(|op| perform(&mut table, op));
            assert_eq!(&table, fresh(&cluster).0.bridge.unwrap().table(), "seed {seed}");
            changes += usize::from(!plan.is_empty());
        }
    }
    assert!(changes > 100, "{changes}");
}

#[test]
fn a_new_address_is_bound_at_once_and_one_that_changes_hands_only_after_all_that_denies() {
    let (mut compiler, engine) = Compiler::of(&one_isolated_pod(), NODES[0].into(), Settings::default());
    compiler.set_topology(&Topology { bridges: Some(PodBridges::default()), ..Topology::default() });
    compiler.bridge.as_mut().unwrap().plan();
    for (veth, effect) in [(7, Effect::None), (8, Effect::Allows)] {
        compiler.set_topology(&topology(&engine, |_| veth));
        let plan = compiler.bridge.as_mut().unwrap().plan();
        let binding = plan.iter().filter(|commit| commit.ops.iter().flat_map(inspect::binds).count() > 0);
        assert_eq!(Vec::from_iter(binding.map(|commit| commit.effect)), [effect]);
    }
}

#[test]
fn an_edit_of_ports_rewrites_the_one_copy_and_for_tcp_nothing() {
    let with = |udp: u16, tcp: u16| {
        let ports = serde_json::json!([{"protocol": "UDP", "port": udp}, {"port": tcp}]);
        let spec = serde_json::json!({"ingress": [{"from": [{"podSelector": {}}], "ports": ports}]});
        let namespace = fixtures::namespace("a", serde_json::json!({}));
        fixtures::model(&[namespace, fixtures::Pod::new("a/pod", 0, 2).0, fixtures::policy("a/p", spec)])
    };
    let (mut compiler, mut engine) = fresh(&with(1, 1));
    compiler.bridge.as_mut().unwrap().plan();
    for (before, after, writes) in [(with(1, 1), with(2, 1), 1), (with(2, 1), with(2, 2), 0)] {
        after.since(&before).into_iter().for_each(|event| engine.apply(event));
        compiler.apply(engine.changes());
        let bridge = compiler.bridge.as_mut().unwrap();
        assert_eq!(bridge.plan().iter().flat_map(|commit| &commit.ops).count(), writes);
        assert_eq!(bridge.table(), fresh(&after).0.bridge.unwrap().table());
    }
}

#[test]
fn a_frame_takes_the_short_way_only_while_its_address_and_its_mac_address_are_both_bound() {
    let (mut compiler, engine) = fresh(&one_isolated_pod());
    let mut table = Table::default();
    for (index, mac) in [(7, Some(1)), (7, Some(2)), (8, Some(2)), (8, None), (9, Some(3))] {
        let mut topology = topology(&engine, |_| index);
        topology
            .bindings
            .values_mut()
            .flatten()
            .for_each(|veth| veth.mac = mac.map(|last| [2, 0, 0, 0, 0, last]));
        compiler.set_topology(&topology);
        let mut found = 0;
        for commit in compiler.bridge.as_mut().unwrap().plan() {
            commit.ops.iter().for_each(|op| perform(&mut table, op));
            let all = Vec::from_iter(table.sets.values().flat_map(|set| set.elements.keys()));
            found = 0;
            for element in &all {
                let Element::SourceBinding(index, mac, address) = **element else { continue };
                let parts = [Element::Binding(index, address), Element::MacBinding(index, mac)];
                assert!(parts.iter().all(|part| all.contains(&part)), "{element} after {commit:?}");
                found += 1;
            }
        }
        assert_eq!(found, if mac.is_some() { 3 } else { 0 });
    }
}
