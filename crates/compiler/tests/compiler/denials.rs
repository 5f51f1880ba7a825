//! Audit mode, the pause and the log, over random clusters.

use fixtures::{
    NODES,
    random::{World, flows},
};
use nft::{Action, Element, Family, Hook, Packet, Set, SetKind, Table};
use podfence_compiler::{DenyAction, LogPrefix, Mode, Outcome, PAUSED, Settings, compile};
use policy::Cluster;

use crate::node::packet;

fn table(cluster: &Cluster, settings: Settings) -> Table {
    compile(cluster, NODES[0].into(), settings)
}

/// Whether the packet passes, and the outcomes that are logged.
fn fate(table: &Table, packet: &Packet) -> (bool, Vec<Outcome>) {
    let trace = table.trace(Hook::Forward, packet);
    let logged = trace.matched.iter().filter_map(|(_, rule)| match &rule.action {
        Action::Log(_, prefix) => Some(LogPrefix::parse(prefix.as_str()).unwrap().outcome),
        _ => None,
    });
    (trace.accepted, logged.collect())
}

#[test]
fn a_log_names_the_verdict_that_the_packet_gets_and_no_limit_changes_that() {
    let (flows, mut denied) = (flows(), 0);
    for seed in 0..40 {
        let cluster = World::new(seed).model();
        let deny_action = if seed % 2 == 0 { DenyAction::Drop } else { DenyAction::Reject };
        let enforcing = table(&cluster, Settings { deny_action, ..Settings::default() });
        let (auditing, mut paused) =
            (table(&cluster, Settings { mode: Mode::Audit, ..Settings::default() }), enforcing.clone());
        paused.sets.insert(
            PAUSED.into(),
            Set::new(SetKind::Switch(nft::Key::Family), Family::ALL.map(Element::Family)),
        );
        for packet in flows.iter().map(packet) {
            let (flood, (passes, logged)) =
                (Packet { flooding: true, ..packet.clone() }, fate(&enforcing, &packet));
            assert_eq!(
                logged,
                Vec::from_iter((!passes).then_some(Outcome::Denied)),
                "seed {seed}: {packet:?}"
            );
            assert_eq!(fate(&enforcing, &flood), (passes, vec![]), "seed {seed}: {packet:?}");
            for lenient in [&auditing, &paused] {
                let (let_through, logged) = fate(lenient, &packet);
                assert!(
                    let_through && logged.is_empty() == passes && !logged.contains(&Outcome::Denied),
                    "seed {seed}: {packet:?}"
                );
                assert_eq!(fate(lenient, &flood), (true, vec![]));
            }
            denied += usize::from(!passes);
        }
    }
    assert!(denied > 1_000, "{denied}");
}
