//! The netlink writer and reader against the kernel.

use std::{collections::BTreeSet, net::Ipv4Addr, thread, time::Duration};

use compiler::{Compiler, DenyAction, Overlay, PodBridges, Settings, TABLE, Topology, Veth, compile};
use fixtures::{NODES, Pod, model, policy, random::World};
use netlink::Nftables;
use netns::Netns;
use nft::{Element, Family, Match, Op, SetKind, Transport};
use podfence_e2e::{Agent, eventually, nft};
use serde_json::json;

fn open(netns: &Netns) -> Nftables {
    netns.enter(|| Ok(Nftables::open())).unwrap().unwrap()
}

#[test]
fn what_nft_loaded_from_the_text_reads_back_as_the_same_table() {
    let all_flags = Settings {
        deny_action: DenyAction::Reject,
        allow_ping: true,
        allow_multicast: true,
        count_rules: true,
        open_node_ports: Some(0..=2),
        allowed_sources: vec![fixtures::parse("128.0.0.0/1"), fixtures::parse("::/0")],
        trusted_sources: policy::AddressSet::union([&policy::Block {
            cidr: fixtures::parse("192.0.2.0/24"),
            except: vec![],
        }]),
        ..Settings::default()
    };
    for seed in 0..20 {
        let settings = if seed % 2 == 0 { all_flags.clone() } else { Settings::default() };
        let (netns, table) =
            (Netns::new().unwrap(), compile(&World::new(seed).model(), NODES[0].into(), settings));
        nft(&netns, &["-f", "/dev/stdin"], &table.text(TABLE).to_string());
        let found = open(&netns).read(TABLE).unwrap().unwrap().table;
        assert!(found == table, "seed {seed}: {:#?}", nft::Diff::between(&found, &table));
    }
}

#[test]
fn what_goes_by_links_is_the_same_by_text_json_and_netlink_and_nft_can_load_its_own_listing() {
    let overlays = [vec![Match::Port(Transport::Udp, 8472..=8472), Match::Vni(1)], vec![Match::Protocol(4)]];
    for seed in 0..6 {
        let settings = Settings { allow_ping: seed % 2 == 0, ..Settings::default() };
        let (mut compiler, engine) = Compiler::of(&World::new(seed).model(), NODES[0].into(), settings);
        let veth = |index: u8| Veth {
            index: index.into(),
            bridge: Some(9),
            mac: Some([2, 0, 0, 0, 0, index]),
            is_router: false,
        };
        compiler.set_topology(&Topology {
            unspellable: [("flannél".into(), [9].into())].into(),
            pod_interfaces: [9].into(),
            bridge_names: vec!["cni0".into()],
            host_interfaces: [8].into(),
            bridges: Some(PodBridges {
                indexes: [9].into(),
                host_ports: [7].into(),
                node_addresses: fixtures::pod_addresses(0, 1).into(),
                networks: fixtures::pod_ranges(0).into(),
            }),
            overlays: overlays.clone().map(|packets| Overlay { name: "tunnel.1".into(), packets }).into(),
            bindings: engine
                .local_addresses()
                .zip(10..)
                .map(|(address, index)| (address, Some(veth(index))))
                .collect(),
        });
        let mut tables =
            [(TABLE, compiler.desired), (TABLE.in_bridge(), compiler.bridge.expect("no policy"))];
        let [written, by_text, by_json, reloaded] = [(); 4].map(|()| Netns::new().unwrap());
        for (id, desired) in &mut tables {
            desired
                .plan_from(None)
                .iter()
                .for_each(|commit| open(&written).commit(*id, &commit.ops).unwrap());
            nft(&by_text, &["-f", "/dev/stdin"], &desired.table().text(*id).to_string());
            nft(&by_json, &["-j", "-f", "/dev/stdin"], &nft::json([(*id, desired.table())]).to_string());
        }
        nft(&reloaded, &["-f", "/dev/stdin"], &nft(&written, &["list ruleset"], ""));
        for ((id, desired), netns) in
            tables.iter().flat_map(|table| [&written, &by_text].map(|each| (table, each)))
        {
            let found = open(netns).read(*id).unwrap().unwrap().table;
            assert!(
                found == *desired.table(),
                "seed {seed}, {id}: {:#?}",
                nft::Diff::between(&found, desired.table())
            );
        }
        let lines = |netns| {
            BTreeSet::from_iter(
                nft(netns, &["list ruleset"], "")
                    .split([',', '\n', '{', '}'])
                    .map(|part| part.trim().to_owned()),
            )
        };
        for other in [&by_text, &by_json, &reloaded] {
            assert_eq!(
                Vec::from_iter(lines(&written).symmetric_difference(&lines(other))),
                Vec::<&String>::new()
            );
        }
    }
}

#[test]
fn a_refusal_names_its_step_and_changes_nothing() {
    let mut nftables = open(&Netns::new().unwrap());
    assert_eq!(nftables.read(TABLE).unwrap(), None);
    nftables
        .commit(TABLE, &[Op::AddTable, Op::AddSet("peers".into(), SetKind::Addresses(Family::V4))])
        .unwrap();
    let before = nftables.read(TABLE).unwrap();
    let missing = Op::DeleteElements("peers".into(), vec![Element::Address(Ipv4Addr::LOCALHOST.into())]);
    // So many errors that they overflow the receive buffer.
    let ops =
        [vec![Op::AddChain("a".into(), None)], vec![missing; 2_000], vec![Op::AddChain("b".into(), None)]]
            .concat();
    let error = nftables.commit(TABLE, &ops).unwrap_err().to_string();
    assert!(error.contains(r#"delete elements from "peers": No such file"#), "{error}");
    assert_eq!(nftables.read(TABLE).unwrap(), before);
}

#[test]
fn a_table_of_many_megabytes_commits_and_reads_back() {
    let mut nftables = open(&Netns::new().unwrap());
    let mut compiler = Compiler::new(Settings::default());
    compiler.desired.plan_from(None).iter().for_each(|commit| nftables.commit(TABLE, &commit.ops).unwrap());
    let elements = (0..300_000_u128)
        .map(|number| (Element::Address(std::net::Ipv6Addr::from_bits(number).into()), None));
    let ops = [
        Op::AddSet("large".into(), SetKind::Addresses(Family::V6)),
        Op::AddElements("large".into(), elements.collect()),
    ];
    nftables.commit(TABLE, &ops).unwrap();
    assert_eq!(nftables.read(TABLE).unwrap().unwrap().table.sets["large"].elements.len(), 300_000);
}

#[test]
fn start_up_undoes_whatever_was_done_to_the_table_meanwhile() {
    let rule =
        json!({"from": crate::support::blocks(&["10.0.0.0/8", "12.0.0.0/8"]), "ports": [{"port": 80}]});
    let objects = [
        fixtures::namespace("a", json!({})),
        Pod::new("a/pod", 0, 2).0,
        policy("a/p", json!({"ingress": [rule]})),
    ];
    let (mut compiler, engine) = Compiler::of(&model(&objects), NODES[0].into(), Settings::default());
    let bindings = engine.local_addresses().map(|address| (address, None)).collect();
    compiler.set_topology(&Topology { bindings, ..Topology::default() });
    let wanted = compiler.table().clone();
    let blocks = wanted.sets.keys().find(|name| name.starts_with("blocks4")).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"kind": "List", "items": objects}).to_string()).unwrap();

    for (edit, in_place) in [
        ("insert rule inet podfence ingress tcp dport { 1, 2 } counter accept", true),
        ("insert rule inet podfence deny_ingress accept", true),
        ("flush chain inet podfence forward_ingress", true),
        ("flush map inet podfence ingress_pods4", true),
        ("add counter inet podfence other", true),
        (
            &format!(
                "flush set inet podfence {blocks}; add element inet podfence {blocks} {{ 10.0.0.0/7, 200.0.0.0/8 }}"
            ),
            true,
        ),
        ("add chain inet podfence older { type filter hook input priority 0; jump deny_ingress; }", true),
        ("add map inet podfence other { type mark : verdict; elements = { 1 : jump deny_ingress }; }", true),
        ("add table inet podfence { flags dormant; }", true),
        ("add set inet podfence counted { type mark; counter; elements = { 1 }; }", true),
        ("insert rule inet podfence deny_ingress meter flood { ip saddr limit rate 1/second } accept", true),
        ("add chain inet podfence forward_egress { policy drop; }", false),
        ("add element inet podfence ingress_pods4 { * : accept }", false),
    ] {
        let netns = Netns::new().unwrap();
        nft(&netns, &["-f", "/dev/stdin"], &wanted.text(TABLE).to_string());
        nft(&netns, &["-f", "/dev/stdin"], edit);
        // A load that makes the kernel fetch a module is replayed, so the first handle need not be 1.
        let heading = || nft(&netns, &["--handle", "list", "ruleset"], "").lines().next().unwrap().to_owned();
        let before = heading();
        let agent = Agent::start(&netns, ["--node-name", NODES[0], "-f", file.path().to_str().unwrap()]);
        agent.await_ready();
        assert_eq!(
            open(&netns).read(TABLE).unwrap(),
            Some(netlink::Found { table: wanted.clone(), dormant: false }),
            "{edit}"
        );
        assert_eq!(heading() == before, in_place, "{edit}: {before}");
    }
}

#[test]
fn a_large_table_is_read_whole_while_another_keeps_changing() {
    let netns = Netns::new().unwrap();
    let ports = Vec::from_iter((0..5_000).map(|index| json!({"port": 1 + 2 * index})));
    let objects = [
        fixtures::namespace("a", json!({})),
        Pod::new("a/pod", 0, 2).0,
        policy("a/p", json!({"ingress": [{"ports": ports}]})),
    ];
    let table = compile(&model(&objects), NODES[0].into(), Settings::default());
    nft(&netns, &["-f", "/dev/stdin"], &table.text(TABLE).to_string());
    let (mut reader, mut neighbour) = (open(&netns), open(&netns));
    let rule = nft::Rule::new([], nft::Verdict::Accept);
    let ops = [Op::AddTable, Op::AddChain("busy".into(), None), Op::Rewrite("busy".into(), vec![rule])];
    // A read counts only if the neighbour committed throughout, and several count because one may be lucky.
    for _ in 0..5 {
        eventually(|| {
            thread::scope(|scope| {
                let reading = scope.spawn(|| reader.read(TABLE).unwrap().unwrap().table);
                let mut commits = 0;
                while !reading.is_finished() {
                    assert!(commits < 10_000, "the neighbour keeps the table from being read");
                    neighbour.commit(nft::TableId::inet("other"), &ops).unwrap();
                    commits += 1;
                    thread::sleep(Duration::from_millis(2));
                }
                assert!(reading.join().unwrap() == table);
                (commits >= 5).then_some(()).ok_or(format!("only {commits} commits crossed the read"))
            })
        });
    }
}
