//! One core sends while the table changes as fast as it can.
//!
//! `RACE_COMMITS` sets how many commits each kind of change gets.

use std::time::Duration;

use compiler::{Compiler, Settings, TABLE};
use engine::Engine;
use fixtures::{NODES, Pod, pod_addresses, policy};
use netlink::Nftables;
use netns::{Host, Service::Udp};
use nft::{Comment, Op};
use podfence_e2e::{Api, BRIDGED, Bed, ROUTED, Traffic};
use policy::Cluster;
use serde_json::{Value, json};

use crate::support::*;

const COMMITS: &str = "podfence_commits_total";

/// A change that goes back and forth. In every state the client's port 81 on the server is
/// denied, and one unchanged rule allows its friend port 80.
struct Kind {
    name: &'static str,
    fixed: Vec<Value>,
    states: [Value; 2],
}

fn labelled(name: &str, number: u8, side: &str) -> Value {
    Pod::new(&format!("a/{name}"), ROUTED, number).labels(json!({"pod": name, "side": side})).0
}

fn side(name: &str) -> Value {
    json!({"matchLabels": {"side": name}})
}

fn admits(name: &str, selector: Value, rules: Value) -> Value {
    policy(&format!("a/{name}"), json!({"podSelector": selector, "ingress": rules}))
}

fn friends() -> Value {
    json!({"from": [named("friend")], "ports": udp(80)["ports"]})
}

fn base(rules: &[Value]) -> Value {
    ingress("a/server", [rules, &[friends()]].concat().into())
}

fn new_chain() -> Kind {
    let fixed = vec![
        base(&[]),
        admits("left", side("left"), json!([udp(1)])),
        admits("right", side("right"), json!([udp(2)])),
    ];
    Kind {
        name: "a new chain and its map entry",
        fixed,
        states: ["left", "right"].map(|side| labelled("server", 2, side)),
    }
}

/// On the left the client may send and the server does not admit it. On the right it is the reverse.
fn crossing(name: &'static str, other_rules: u16) -> Kind {
    let sends = |name: &str, rules: Vec<Value>| {
        policy(
            &format!("a/{name}"),
            json!({"podSelector": side(name), "policyTypes": ["Egress"], "egress": rules}),
        )
    };
    let others = Vec::from_iter((0..other_rules).map(|index| udp(1000 + 2 * index)));
    let fixed = vec![
        base(&[json!({"from": [{"podSelector": side("right")}]})]),
        sends("left", [others, vec![udp(81)]].concat()),
        sends("right", vec![]),
        // These keep both chains in the table.
        labelled("left", 20, "left"),
        labelled("right", 21, "right"),
    ];
    Kind { name, fixed, states: ["left", "right"].map(|side| labelled("client", 3, side)) }
}

fn kinds() -> Vec<Kind> {
    let keepers = ["left", "right"].into_iter().zip(20..).map(|(side, number)| {
        Pod(labelled(side, number, side)).labels(json!({"pod": "server", "side": side})).0
    });
    let between = Kind {
        name: "a map entry repointed between two chains",
        fixed: new_chain().fixed.into_iter().chain(keepers).collect(),
        ..new_chain()
    };
    let peer = |name: &str, port| json!({"from": [named(name)], "ports": udp(port)["ports"]});
    let phase = |phase: &str| Pod::new("a/client", ROUTED, 3).with("status.phase", phase).0;
    let all_but_client =
        json!({"matchExpressions": [{"key": "pod", "operator": "NotIn", "values": ["client"]}]});
    vec![
        new_chain(),
        between,
        Kind {
            name: "a chain rewritten in place",
            fixed: vec![],
            states: [82, 83].map(|port| base(&[udp(port)])),
        },
        Kind {
            name: "rules and sets replaced together",
            fixed: vec![],
            states: [base(&[peer("client", 82)]), base(&[peer("friend", 81)])],
        },
        Kind {
            name: "an address that leaves one set and joins another",
            fixed: vec![base(
                &["left", "right"]
                    .map(|name| json!({"from": [{"podSelector": side(name)}], "ports": udp(82)["ports"]})),
            )],
            states: ["left", "right"].map(|side| labelled("client", 3, side)),
        },
        crossing("egress that closes while ingress opens", 0),
        crossing("the same, with a chain of 1,000 rules", 1000),
        Kind {
            name: "a pod that comes and goes among those that a rule leaves out",
            fixed: vec![base(&[json!({"from": [{"podSelector": all_but_client}]})])],
            states: ["Running", "Succeeded"].map(|phase| {
                Pod::new("a/client", BRIDGED, 3)
                    .addresses(&pod_addresses(ROUTED, 3))
                    .with("status.phase", phase)
                    .0
            }),
        },
        Kind {
            name: "a pod added and removed",
            fixed: vec![base(&[udp(81)]), egress("a/client", json!([]))],
            states: ["Running", "Succeeded"].map(phase),
        },
    ]
}

/// The same under ClusterNetworkPolicy, where the client is denied by another tier in each state.
fn tiered_kinds() -> Vec<Kind> {
    let on_81 = |action, name: &str| acts(action, "from", json!({"pods": {"podSelector": side(name)}}), 81);
    let from_client = |action, port| acts(action, "from", pods("client"), port);
    let admin = |rules: &[Value]| tiered("Admin", "admin", "server", rules);
    let client = || ["left", "right"].map(|side| labelled("client", 3, side));
    let mut moving = admin(&[from_client("Deny", 81)]);
    moving["spec"]["subject"] = json!({"namespaces": side("left")});
    let mut passing =
        admin(&[acts("Pass", "from", json!({"namespaces": side("left")}), 81), from_client("Deny", 81)]);
    passing["spec"]["priority"] = 9.into();
    vec![
        Kind {
            name: "an address that joins a Deny set and an allow set",
            fixed: vec![
                admin(&[on_81("Deny", "right")]),
                base(&[json!({"from": [{"podSelector": side("right")}]})]),
            ],
            states: client(),
        },
        Kind {
            name: "an address that moves between two Pass sets",
            fixed: vec![
                admin(&[
                    on_81("Pass", "left"),
                    on_81("Pass", "right"),
                    from_client("Accept", 81),
                    from_client("Deny", 82),
                ]),
                base(&[]),
            ],
            states: client(),
        },
        Kind {
            name: "a Pass that becomes a Deny",
            fixed: vec![base(&[])],
            states: ["Pass", "Deny"].map(|action| {
                admin(&[from_client("Deny", 82), from_client(action, 81), from_client("Accept", 81)])
            }),
        },
        Kind {
            name: "the same in a tier that is divided by port",
            fixed: vec![base(&[])],
            states: ["Pass", "Deny"].map(|action| {
                let others = (82..104).map(|port| from_client("Deny", port));
                admin(&Vec::from_iter(others.chain([from_client(action, 81), from_client("Accept", 81)])))
            }),
        },
        Kind {
            name: "two runs of rules edited at once",
            fixed: vec![base(&[])],
            states: [81, 82].map(|port| {
                admin(&[from_client("Deny", port), from_client("Pass", 83), from_client("Accept", port)])
            }),
        },
        Kind {
            name: "a namespace that gains a policy as it joins a Pass set",
            fixed: vec![
                base(&[udp(81)]),
                passing,
                Pod(moving).with("metadata.name", "moving").with("spec.priority", 1).0,
            ],
            states: ["left", "right"].map(|side| fixtures::namespace("a", json!({"side": side}))),
        },
    ]
}

struct Stage {
    bed: Bed,
    server: Host,
    client: Host,
    friend: Host,
    unclaimed: Host,
}

impl Stage {
    fn new() -> Self {
        let mut bed = Bed::without_agents();
        let [server, client, friend] = ["a/server", "a/client", "a/friend"].map(|id| bed.pod(id, ROUTED));
        let unclaimed = bed.sandbox(ROUTED);
        bed.expect(
            &probes(&[
                (&friend, &server, Udp(80)),
                (&client, &server, Udp(81)),
                (&unclaimed, &friend, Udp(81)),
            ]),
            &[],
        );
        Self { bed, server, client, friend, unclaimed }
    }

    fn traffic(&self) -> Traffic {
        let denied = [(&self.client, &self.server, 81), (&self.unclaimed, &self.friend, 81)];
        Traffic::start(&[(&self.friend, &self.server, 80)], &denied, Duration::ZERO)
    }

    /// Takes the step, with a count, until the agent has made enough commits.
    fn race(&mut self, name: &str, mut step: impl FnMut(&mut Bed, usize)) -> u64 {
        let (traffic, before) = (self.traffic(), self.bed.agent(ROUTED).metric(COMMITS));
        let (wanted, mut commits) = (setting("RACE_COMMITS", 1_260), 0);
        for round in 0..wanted {
            (0..20).for_each(|count| step(&mut self.bed, count));
            commits = (self.bed.agent(ROUTED).metric(COMMITS) - before) as u64;
            assert!(round < 50 || commits > round, "{name}: the steps cause no commits");
            if commits >= wanted {
                break;
            }
        }
        self.bed.sync();
        println!("{name}: {commits} commits, {:?}", traffic.expect_clean(name));
        assert_eq!(self.bed.agent(ROUTED).metric("podfence_commit_failures_total"), 0.0);
        commits
    }
}

#[test]
fn no_packet_leaks_and_none_is_lost_in_20_000_commits() {
    let mut commits = 0;
    for Kind { name, fixed, states } in kinds().into_iter().chain(tiered_kinds()) {
        let mut stage = Stage::new();
        stage.bed.start_agent(ROUTED);
        stage.bed.apply(&[&fixed[..], &states[..1]].concat());
        commits += stage.race(name, |bed, count| match &states[(count + 1) % 2] {
            pod if name.starts_with("a pod ") => {
                _ = bed.control.api.request(
                    "PATCH",
                    &format!("{}/status", Api::path(pod)),
                    &json!({"status": pod["status"]}),
                );
            }
            object => bed.control.api.apply(object),
        });
    }

    // Without its layout's mark the table is deleted and made again.
    let mut stage = Stage::new();
    stage.bed.start_agent(ROUTED);
    stage.bed.apply(&[base(&[])]);
    stage.bed.agent(ROUTED).await_ready();
    let (mut nftables, mut repairs) = (open(&stage.bed), 0.0);
    commits += stage.race("the table deleted and made again", |bed, _| {
        nftables.commit(TABLE, &[Op::DeleteChain("layout_2".into())]).unwrap();
        repairs += 1.0;
        bed.agent(ROUTED).await_metric("podfence_repairs_total", repairs);
    });
    assert!(commits >= 20_000, "{commits} commits");
}

fn open(bed: &Bed) -> Nftables {
    bed.node(ROUTED).netns.enter(|| Ok(Nftables::open())).unwrap().unwrap()
}

/// Takes out the guard's drop, and its second lookup.
fn remove_guard(op: &mut Op) {
    let Op::Rewrite(_, rules) = op else { return };
    let guard = Some(Comment::new("guard"));
    let is_guard = |at: usize| rules[at].comment == guard || rules[..at].contains(&rules[at]);
    *rules = (0..rules.len()).filter(|at| !is_guard(*at)).map(|at| rules[at].clone()).collect();
}

/// Makes each change of a kind as one commit. Returns the leaks, as soon as there are any.
fn leaks_in_single_commits(kind: &Kind, edit: fn(&mut Op), most: usize) -> u64 {
    leaks_between(
        kind.name,
        kind.states.clone().map(|state| [&kind.fixed[..], &[state]].concat()),
        edit,
        most,
    )
}

fn leaks_between(name: &str, states: [Vec<Value>; 2], edit: fn(&mut Op), most: usize) -> u64 {
    let mut stage = Stage::new();
    let states = states.map(|objects| {
        stage.bed.apply(&objects);
        stage.bed.control.api.model()
    });
    let settings = Settings { close_unclaimed: false, ..Settings::default() };
    let (mut engine, mut compiler) = (Engine::new(NODES[ROUTED].into(), vec![]), Compiler::new(settings));
    let mut change = |from: &Cluster, to: &Cluster| {
        // Events that are planned one by one use no temporary copies. The first load is planned whole.
        let (events, mut ops) = (to.since(from), Vec::new());
        for events in events.chunks(if from.pods.is_empty() { usize::MAX } else { 1 }) {
            events.iter().for_each(|event| engine.apply(event.clone()));
            compiler.apply(engine.changes());
            ops.extend(compiler.desired.plan().into_iter().flat_map(|commit| commit.ops));
        }
        ops.iter_mut().for_each(edit);
        ops
    };
    let mut nftables = open(&stage.bed);
    nftables.commit(TABLE, &[vec![Op::AddTable], change(&Cluster::default(), &states[0])].concat()).unwrap();
    let changes = [change(&states[0], &states[1]), change(&states[1], &states[0])];
    let traffic = Traffic::start(&[], &[(&stage.client, &stage.server, 81)], Duration::ZERO);
    assert_eq!(traffic.counts().leaked, 0, "the table leaks at rest");
    let commits = changes.iter().cycle().take(most).take_while(|_| traffic.counts().leaked == 0);
    let commits = commits.map(|ops| nftables.commit(TABLE, ops).unwrap()).count();
    let counts = traffic.stop();
    println!("{name}, in one commit: {commits} commits, {counts:?}");
    counts.leaked
}

#[test]
fn without_the_order_of_commits_packets_are_seen_to_leak() {
    assert!(leaks_in_single_commits(&crossing("without the order", 1000), |_| {}, 200_000) > 0);
}

#[test]
fn without_temporary_copies_packets_are_seen_to_leak_between_two_tiers() {
    // A packet that is passed by the new set meets the old NetworkPolicy.
    let filler = (0..23).map(|_| json!({"action": "Deny", "from": [pods("nobody")]}));
    let passed = json!({"pods": {"podSelector": side("right")}});
    let last = [acts("Pass", "from", passed, 81), acts("Deny", "from", pods("client"), 81)];
    let admin = tiered("Admin", "admin", "server", &Vec::from_iter(filler.chain(last)));
    let states = [("left", 81), ("right", 82)]
        .map(|(side, port)| vec![admin.clone(), labelled("client", 3, side), base(&[udp(port)])]);
    assert!(leaks_between("without temporary copies", states, |_| {}, 200_000) > 0);
}

#[test]
fn without_the_guard_packets_are_seen_to_leak_in_a_commit_that_is_safe_with_it() {
    assert_eq!(leaks_in_single_commits(&new_chain(), |_| {}, 10_000), 0);

    assert!(leaks_in_single_commits(&new_chain(), remove_guard, 500_000) > 0);
}

/// The pod is under deny-all while it is claimed, and a neighbour that no agent knows sends from its address. Every
/// so often the agent is replaced, and now and then it finds the lease of an uninstall to take off.
#[test]
fn no_packet_leaks_while_an_address_is_claimed_and_released_or_a_lease_comes_and_goes() {
    for node in [BRIDGED, ROUTED] {
        let mut bed = Bed::without_agents();
        let ([friend, server], outside) =
            (["b/friend", "b/server"].map(|id| bed.pod(id, node)), bed.outside.clone());
        let (closed, open, unknown) = (bed.sandbox(node), bed.sandbox(node), bed.sandbox(node));
        let forger = forging(&unknown, open.addresses);
        let denied = [
            (&closed, &server, 81),
            (&friend, &closed, 81),
            (&closed, &outside, 81),
            (&forger, &outside, 82),
        ];
        let control = Traffic::start(&denied, &[], STEADY).stop();
        assert!(control.lost * 10 < control.allowed, "the control: {control:?}");
        let pods = [Pod::new("a/closed", node, 4).0, Pod::new("b/open", node, 5).0];
        start_enforcing(&mut bed, &[&pods[..], &[deny_all("a")]].concat());

        let traffic = Traffic::start(&[(&friend, &server, 80)], &denied, Duration::ZERO);
        let (mut nftables, mut commits) =
            (bed.node(node).netns.enter(|| Ok(Nftables::open())).unwrap().unwrap(), 0);
        for _ in 0..setting("RACE_COMMITS", 1_450).div_ceil(200) {
            for (phase, pods_then) in [("Succeeded", 2.0), ("Running", 4.0)].into_iter().cycle().take(40) {
                for pod in &pods {
                    let status = Pod(pod.clone()).with("status.phase", phase).0["status"].take();
                    bed.control.api.request(
                        "PATCH",
                        &format!("{}/status", Api::path(pod)),
                        &json!({"status": status}),
                    );
                }
                bed.agent(node).await_metric("podfence_local_pods", pods_then);
            }
            commits += bed.agent(node).metric(COMMITS) as u64;
            bed.machines[node].agent = None;
            for table in [TABLE, TABLE.in_bridge()] {
                let found = nftables.read(table).unwrap().into_iter();
                found.flat_map(|found| compiler::lapse(table.family, &found.table)).for_each(|ops| {
                    nftables.commit(table, &ops).unwrap();
                });
            }
            bed.start_agent(node);
            bed.agent(node).await_ready();
        }
        bed.sync();
        println!("{}: {commits} commits, {:?}", NODES[node], traffic.expect_clean(NODES[node]));
    }
}
