//! The reconciler, on a table of another family that the product does not have.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use compiler::{ChainRole, DesiredTable, Layout, SetRole};
use dataplane::{Metrics, Reconciler, Resync};
use netlink::{Edit, Nftables};
use nft::{
    Base, Chain, Element, Family, Hook, Key, Match, Op, Rule, SetKind, Side, TableFamily, TableId, Verdict,
};
use podfence_e2e::{BRIDGED, Bed, nft};

use crate::support::*;

const PORTS: TableId = TableId { family: TableFamily::Bridge, name: "ports" };

fn set(family: Family) -> nft::Name {
    family.pick("blocked4", "blocked6").into()
}

fn block(desired: &mut DesiredTable, addresses: [IpAddr; 2], blocked: bool) {
    addresses
        .into_iter()
        .for_each(|each| desired.put_element(&set(Family::of(each)), Element::Address(each), blocked));
}

#[test]
fn a_bridge_table_is_written_changed_repaired_replaced_and_removed() {
    let mut bed = Bed::without_agents();
    let (node, [client, other, server]) = (bed.node(BRIDGED), [(); 3].map(|()| bed.sandbox(BRIDGED)));
    let [first, second] = [&client, &other].map(|from| probes(&[(from, &server, WEB)]));
    bed.expect(&[&first[..], &second].concat(), &[]);

    let mut desired = DesiredTable::new(Layout { version: "v1", set_role: |_| None, chain_role: |_| None });
    let rules = Family::ALL.map(|family| {
        desired.add_set(&set(family), SetKind::Addresses(family), SetRole::Restricts);
        let source = Match::In(Key::Address(family, Side::Source), set(family));
        Rule::new([Match::Port(nft::Transport::Tcp, 80..=80), source], Verdict::Drop)
    });
    let chain = Chain { base: Some(Base::Filter(Hook::Postrouting, 0)), rules: rules.into() };
    desired.put_chain("out".into(), ChainRole::Dispatches, chain);
    block(&mut desired, client.addresses, true);

    let metrics = std::sync::Arc::new(Metrics::new(&Default::default()).unwrap());
    let mut reconciler =
        Reconciler::new((PORTS, TableId { name: "ports_changeover", ..PORTS }), metrics.clone());
    let mut nftables = node.netns.enter(|| Ok(Nftables::open())).unwrap().unwrap();
    let mut monitor = node.netns.enter(|| Ok(nftables.monitor(vec![PORTS]))).unwrap().unwrap();
    assert!(reconciler.apply(&mut nftables, Some(&mut desired)).unwrap());
    bed.expect(&second, &first);
    assert!(nft(&node.netns, &["list", "ruleset"], "").contains("tcp dport 80 ip6 saddr @blocked6 drop"));

    block(&mut desired, client.addresses, false);
    block(&mut desired, other.addresses, true);
    assert!(reconciler.apply(&mut nftables, Some(&mut desired)).unwrap());
    reconciler.resync(Resync::Routine, None);
    assert!(!reconciler.apply(&mut nftables, Some(&mut desired)).unwrap());
    bed.expect(&first, &second);

    let edits = [
        "flush chain bridge ports out",
        "flush table bridge ports; delete chain bridge ports v1",
        "flush ruleset",
    ];
    for (done, edit) in (1..).zip(edits) {
        load(&node, &format!("add table inet ports; {edit}"));
        bed.expect(&second, &[]);
        let Edit::By { mut tables, .. } = monitor.wait() else { panic!("{edit}: the events overflowed") };
        reconciler.resync(Resync::Edited, tables.remove(&PORTS).unwrap());
        assert!(reconciler.apply(&mut nftables, Some(&mut desired)).unwrap());
        bed.expect(&first, &second);
        assert_eq!(metrics.repairs.get(), done, "{edit}");
    }

    assert!(reconciler.apply(&mut nftables, None).unwrap());
    assert_eq!(nft(&node.netns, &["list", "tables"], ""), "");
}

#[test]
fn a_commit_that_the_monitor_does_not_hear_while_a_large_table_is_built_is_noticed() {
    let node = netns::Netns::new().unwrap();
    let open = || node.enter(|| Ok(Nftables::open())).unwrap().unwrap();
    let (mut nftables, other) = (open(), Mutex::new(open()));
    let mut monitor = node.enter(|| Ok(nftables.monitor(vec![PORTS]))).unwrap().unwrap();
    let elements = (0..30_000).map(|number| (Element::Address(Ipv4Addr::from_bits(number).into()), None));
    let build = [
        Op::AddTable,
        Op::AddSet("set".into(), SetKind::Addresses(Family::V4)),
        Op::AddElements("set".into(), elements.collect()),
    ];
    nftables.commit(PORTS, &build).unwrap();
    assert!(!nftables.take_unheard_commits());
    nft(&node, &["flush ruleset"], "");
    assert!(matches!(monitor.wait(), Edit::By { program, .. } if program == "nft"));

    let batches = AtomicUsize::new(0);
    nftables.on_batch(move || {
        if batches.fetch_add(1, Ordering::Relaxed) == 1 {
            other.lock().unwrap().commit(PORTS, &[Op::AddChain("foreign".into(), None)]).unwrap();
        }
    });
    nftables.commit(PORTS, &build).unwrap();
    assert!(nftables.take_unheard_commits());
}
