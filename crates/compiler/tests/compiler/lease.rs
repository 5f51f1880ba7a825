//! The tables of a node with no agent: at boot, and once podfence is removed.

use engine::PodRanges;
use fixtures::{lan_addresses, pod_addresses, pod_ranges};
use nft::{Hook, Match, Packet, Table, TableFamily, protocol};
use podfence_compiler::{Compiler, Overlay, PodBridges, Topology, adopt, close, lapse};

use crate::node::perform;

fn closed(are_shared: bool) -> Compiler {
    let topology = Topology {
        bridges: Some(PodBridges::default()),
        overlays: vec![Overlay { name: "tunl0".into(), packets: vec![Match::Protocol(protocol::IPIP)] }],
        ..Topology::default()
    };
    close(PodRanges { ranges: pod_ranges(0).into(), are_shared }, topology)
}

fn from_a_veth(source: std::net::IpAddr, protocol: u8) -> Packet {
    Packet { input: Some(7), on_veths: true, ..Packet::new(source, lan_addresses(9)[0], protocol, 80) }
}

/// The tracer knows no time, so to it a lease has always run out.
fn lapsed(family: TableFamily, table: &Table) -> Table {
    let mut table = table.clone();
    lapse(family, &table).iter().flatten().for_each(|op| perform(&mut table, op));
    table
}

#[test]
fn what_goes_by_interfaces_lapses_and_an_agent_takes_the_lease_off_again() {
    let compiler = closed(false);
    let (inet, bridge) = (compiler.table(), compiler.bridge.as_ref().unwrap().table());
    let (unclaimed, other) = (from_a_veth(pod_addresses(0, 2)[0], protocol::UDP), lan_addresses(8)[0]);
    for (family, table, hook, packet) in [
        (TableFamily::Inet, inet, Hook::Forward, unclaimed.clone()),
        (TableFamily::Inet, inet, Hook::Input, from_a_veth(other, protocol::IPIP)),
        (TableFamily::Inet, inet, Hook::Prerouting, Packet { reverse_path: false, ..unclaimed.clone() }),
        (TableFamily::Bridge, bridge, Hook::Forward, Packet { output: Some(8), ..unclaimed }),
    ] {
        let after = lapsed(family, table);
        assert_eq!(
            [table, &after].map(|each| each.trace(hook, &packet).accepted),
            [false, true],
            "{packet:?}"
        );
        assert_eq!(adopt(family, after).unwrap().table(), table);
    }
}

#[test]
fn at_boot_ranges_that_other_nodes_share_are_closed_only_on_local_pods_links() {
    let local = from_a_veth(pod_addresses(0, 2)[0], protocol::UDP);
    let remote = Packet { on_veths: false, ..local.clone() };
    let passes =
        |shared| [&local, &remote].map(|each| closed(shared).table().trace(Hook::Input, each).accepted);
    assert_eq!([false, true].map(passes), [[false, false], [false, true]]);
}
