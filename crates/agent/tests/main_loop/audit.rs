//! Audited policies, over random clusters.

use std::sync::Arc;

use compiler::{AUDIT_TABLE, Settings, TABLE, compile};
use fastrand::Rng;
use fixtures::{
    NODES,
    random::{World, flows, packet},
};
use nft::{Action, Hook, Packet, Table};
use policy::{Cluster, Direction};

use crate::driver::Driver;

/// Whether the packet passes, and how often it is logged.
fn fate(table: &Table, packet: &Packet) -> (bool, usize) {
    let trace = table.trace(Hook::Forward, packet);
    (trace.accepted, trace.matched.iter().filter(|(_, rule)| matches!(rule.action, Action::Log(..))).count())
}

#[test]
fn audited_policies_change_no_verdict_and_the_audit_table_evaluates_all_policies_through_any_history() {
    let (flows, mut recorded) = (flows(), 0);
    let settings = Settings { count_rules: true, close_unclaimed: false, ..Settings::default() };
    let table = |cluster: &_| compile(cluster, NODES[0].into(), settings.clone());
    for seed in 0..30 {
        let (mut world, mut rng, mut driver) =
            (World::new(seed), Rng::with_seed(seed), Driver::new(settings.clone()));
        for _ in 0..8 {
            world.step();
            let (all, mut mixed) = (world.model(), world.model());
            mixed.policies.values_mut().for_each(|policy| Arc::make_mut(policy).audited = rng.u8(..4) == 0);
            let mut enforced = mixed.clone();
            enforced.policies.retain(|_, policy| !policy.audited);

            let names = driver.go_to(&mixed).flow_names.clone();
            let tables = &driver.kernel().tables;
            assert_eq!(tables[&TABLE], table(&mixed), "seed {seed}");
            assert_eq!(tables.contains_key(&AUDIT_TABLE), enforced != mixed, "seed {seed}");

            let [without, with] = [&enforced, &all].map(table);
            for flow in rng.choose_multiple(&flows, 100) {
                let packet = packet(flow);
                assert_eq!(mixed.evaluate(flow), enforced.evaluate(flow));
                assert_eq!(
                    fate(&tables[&TABLE], &packet).0,
                    fate(&without, &packet).0,
                    "seed {seed}: {flow:?}"
                );
                // The names of flows rest on these verdicts, with the audited policies and without.
                let known = names
                    .audit
                    .as_ref()
                    .unwrap_or(&names.enforced)
                    .cluster_at([flow.source, flow.destination]);
                let is_local = |end: &Direction| {
                    mixed.holder(flow.subject(*end)).is_some_and(|pod| {
                        *pod.node == *NODES[0] && mixed.namespaces.contains_key(&pod.id.namespace)
                    })
                };
                for end in Direction::ALL.into_iter().filter(is_local) {
                    let passes = |cluster: &Cluster| {
                        [cluster.evaluate(flow), cluster.evaluate_with_audited(flow)]
                            .map(|verdict| verdict[end].passes())
                    };
                    assert_eq!(passes(&known), passes(&mixed), "seed {seed}: {flow:?}");
                }
                let Some((passes, logged)) = tables.get(&AUDIT_TABLE).map(|audit| fate(audit, &packet))
                else {
                    continue;
                };
                assert_eq!((passes, logged == 0), (true, fate(&with, &packet).0), "seed {seed}: {flow:?}");
                recorded += logged;
            }
        }
    }
    assert!(recorded > 500, "{recorded}");
}
