//! The reconciler, on a table of another family that the product does not have.

use std::net::IpAddr;

use compiler::{ChainRole, DesiredTable, Layout, SetRole};
use dataplane::{Metrics, Reconciler, Resync};
use netlink::{Edit, Nftables};
use nft::{
    Base, Chain, Element, Family, Hook, Key, Match, Rule, SetKind, Side, TableFamily, TableId, Verdict,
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
