//! Audited policies, audit mode, the pause and the log, over random clusters.

use std::sync::Arc;

use engine::Engine;
use fastrand::Rng;
use fixtures::{
    NODES,
    random::{World, flows},
};
use nft::{Action, Element, Family, Hook, Packet, Set, SetKind, Table};
use podfence_compiler::{Compiler, DenyAction, Mode, Notice, Outcome, PAUSED, Settings, compile};
use policy::Cluster;

use crate::node::{packet, perform};

fn table(cluster: &Cluster, settings: Settings) -> Table {
    compile(cluster, NODES[0].into(), settings)
}

/// Whether the packet passes, and the outcomes that are logged.
fn fate(table: &Table, packet: &Packet) -> (bool, Vec<Outcome>) {
    let trace = table.trace(Hook::Forward, packet);
    let logged = trace.matched.iter().filter_map(|(_, rule)| match &rule.action {
        Action::Log(_, prefix) => Some(Notice::parse(prefix.as_str()).unwrap().outcome),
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
        paused.sets.insert(PAUSED.into(), Set::new(SetKind::Switch, Family::ALL.map(Element::Family)));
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

#[test]
fn audited_policies_change_no_verdict_and_the_trial_judges_by_all_policies_through_any_history() {
    let (flows, mut recorded) = (flows(), 0);
    for seed in 0..30 {
        let (mut world, mut rng, mut held) = (World::new(seed), Rng::with_seed(seed), Cluster::default());
        let settings = Settings { count_rules: true, close_unclaimed: false, ..Settings::default() };
        let (mut engine, mut compiler) =
            (Engine::new(NODES[0].into(), vec![]), Compiler::new(settings.clone()));
        let (mut trial, mut kernel) = (None, Table::default());
        for _ in 0..8 {
            world.step();
            let (all, mut mixed) = (world.model(), world.model());
            mixed.policies.values_mut().for_each(|policy| Arc::make_mut(policy).audited = rng.u8(..4) == 0);
            let mut enforced = mixed.clone();
            enforced.policies.retain(|_, policy| !policy.audited);

            mixed.since(&held).into_iter().for_each(|event| engine.apply(event));
            compiler.apply(engine.changes());
            compiler.plan().iter().flat_map(|commit| &commit.ops).for_each(|op| perform(&mut kernel, op));
            assert_eq!(kernel, table(&mixed, settings.clone()), "seed {seed}");
            match engine.trial_changes() {
                Some(changes) => {
                    trial.get_or_insert_with(|| Compiler::new(settings.for_trial())).apply(changes)
                }
                None => trial = None,
            }
            assert_eq!(trial.is_some(), enforced != mixed, "seed {seed}");

            let [without, with] = [&enforced, &all].map(|cluster| table(cluster, settings.clone()));
            for flow in rng.choose_multiple(&flows, 100) {
                let packet = packet(flow);
                assert_eq!(mixed.evaluate(flow), enforced.evaluate(flow));
                assert_eq!(fate(&kernel, &packet).0, fate(&without, &packet).0, "seed {seed}: {flow:?}");
                let Some((passes, logged)) = trial.as_ref().map(|trial| fate(trial.table(), &packet)) else {
                    continue;
                };
                assert_eq!(
                    (passes, logged.is_empty()),
                    (true, fate(&with, &packet).0),
                    "seed {seed}: {flow:?}"
                );
                recorded += logged.len();
            }
            held = mixed;
        }
    }
    assert!(recorded > 500, "{recorded}");
}
