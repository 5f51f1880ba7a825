//! Churn, SIGKILL, API faults and tampering at random, under traffic whose verdicts never change.
//!
//! `CHAOS_SEED` and `CHAOS_MINUTES` choose the run. One node's agent is never killed, so that its
//! memory and descriptors can be followed: the routed node's for an odd seed.

mod lookups;

use std::{
    fs, mem, thread,
    time::{Duration, Instant},
};

use compiler::Settings;
use fastrand::Rng;
use fixtures::{
    Pod, policy,
    random::{NUMBERS, World},
};
use netns::{Host, Service::Udp};
use podfence_e2e::{BRIDGED, Bed, PacketCounts, ROUTED, Relay, Traffic};
use serde_json::{Value, json};

use self::lookups::{INHERITED, Lookups};
use crate::support::*;

/// Only the bridged node has the table of the last.
const EDITS: [&str; 7] = [
    "flush ruleset",
    "flush table inet podfence",
    "flush map inet podfence ingress_pods4; flush set inet podfence ingress_isolated4",
    "insert rule inet podfence deny_ingress accept",
    "add chain inet podfence forward_egress { policy drop; }",
    "flush set inet podfence held4; flush chain inet podfence egress_unclaimed",
    "flush table bridge podfence",
];

/// The host number of the address that pods take turns at.
const REUSED: u8 = 100;

struct Chaos {
    bed: Bed,
    relay: Relay,
    rng: Rng,
    world: World,
    lookups: Lookups,
    survivor: usize,
    /// A sandbox under deny-all on each node, whose Pod and CNI result come and go.
    blinking: [Host; 2],
    /// On the node whose agent is killed: the pod that now has an address which pods take turns at, and for one
    /// under deny-all, its traffic.
    successor: (Host, Value, Option<Traffic>),
    /// When the present outage ends.
    outage: Option<Instant>,
    /// What leaked and was lost between an edit and its repair.
    excused: PacketCounts,
    successor_excused: u64,
    counts: std::collections::BTreeMap<&'static str, u32>,
}

#[test]
fn chaos_leaks_nothing_outside_tampering_and_ends_in_step() {
    let (seed, minutes) = (setting("CHAOS_SEED", 1), setting("CHAOS_MINUTES", 1));
    let mut bed = Bed::without_agents();
    let (relay, _outages) = (Relay::start(&bed.control), Outages(bed.control.netns.clone()));
    bed.extra_flags = vec![relay.flag()];
    let _world = [BRIDGED, ROUTED].map(|node| Vec::from_iter(NUMBERS.map(|_| bed.sandbox(node))));
    let [servers, clients] = ["server", "client"].map(|role| {
        [BRIDGED, ROUTED].map(|node| {
            bed.pod_with(&format!("a/{role}{node}"), node, |pod| pod.labels(json!({"pod": role}))).0
        })
    });
    let (blinking, outside) = ([BRIDGED, ROUTED].map(|node| bed.sandbox(node)), bed.outside.clone());
    // Each is under deny-all, and sends as a client of its own node, or from an address of the other node.
    let thieves = [BRIDGED, ROUTED].map(|node| bed.pod(&format!("a/thief{node}"), node));
    let forgers = [(BRIDGED, ROUTED), (ROUTED, BRIDGED)]
        .map(|(node, other)| [node, other].map(|of| forging(&thieves[node], clients[of].addresses)));
    let lookups = Lookups::new(&mut bed, seed as usize % 2);
    let (mut allowed, mut denied) = (Vec::new(), Vec::new());
    for (node, other) in [(BRIDGED, ROUTED), (ROUTED, BRIDGED)] {
        let (server, port) = (&servers[node], 84 + node as u16);
        allowed.extend([
            (&clients[node], server, 70),
            (&clients[other], server, 71),
            (&clients[other], server, 69),
        ]);
        denied.push((&clients[other], server, 73));
        denied.extend([(&clients[node], server, 81), (&clients[other], server, 82), (&outside, server, 72)]);
        denied.extend([
            (server, &outside, port),
            (&blinking[node], &outside, port + 2),
            (&outside, &blinking[node], 70),
        ]);
    }
    let [open, closed] = [&allowed, &denied]
        .map(|paths| probes(&Vec::from_iter(paths.iter().map(|&(from, to, port)| (from, to, Udp(port))))));
    bed.restart_with(Settings::default());
    let ports = json!([{"protocol": "UDP", "port": 70, "endPort": 73}]);
    let admin = [("Accept", 69), ("Pass", 71), ("Deny", 71), ("Deny", 73)]
        .map(|(action, port)| acts(action, "from", pods("client"), port));
    let steady = [
        tiered("Admin", "steady", "server", &admin),
        deny_all("a"),
        egress("a/client", json!([{}])),
        ingress("a/server", json!([{"from": [named("client")], "ports": ports}])),
    ];
    bed.enforce(&steady, &open, &closed);
    // As kube-proxy's rules do, this keeps conntrack running.
    [BRIDGED, ROUTED].into_iter().for_each(|node| _ = service(&bed.node(node), &servers[node]));

    for (node, [as_neighbour, as_remote]) in forgers.iter().enumerate() {
        let port = 60 + 2 * node as u16;
        denied.extend([(as_neighbour, &outside, port), (as_remote, &outside, port + 1)]);
    }
    lookups.begin(&mut bed);
    let [by_name, by_no_name] = lookups.paths();
    let (allowed, denied) = ([allowed, by_name].concat(), [denied, by_no_name].concat());
    let traffic = Traffic::start(&allowed, &denied, Duration::from_millis(1));
    let (rng, world, survivor) = (Rng::with_seed(seed), World::new(seed), seed as usize % 2);
    let (outage, excused, successor_excused, counts) = Default::default();
    let first = Pod::new("free/pod", 1 - survivor, REUSED).0;
    let successor = (bed.sandbox_numbered(1 - survivor, REUSED), first, None);
    bed.control.api.apply(&successor.1);
    let mut chaos = Chaos {
        bed,
        successor,
        relay,
        rng,
        world,
        lookups,
        survivor,
        blinking: blinking.clone(),
        outage,
        excused,
        successor_excused,
        counts,
    };
    let (started, length, mut usage) = (Instant::now(), Duration::from_secs(60 * minutes), Vec::new());
    while started.elapsed() < length {
        chaos.step(&traffic);
        if started.elapsed() > length / 60 * usage.len() as u32 {
            usage.push(chaos.usage());
            assert_eq!(
                traffic.counts().leaked,
                chaos.excused.leaked,
                "seed {seed}, after {:?}",
                started.elapsed()
            );
        }
    }

    chaos.end_outage();
    chaos.relay.allow(usize::MAX);
    [BRIDGED, ROUTED]
        .into_iter()
        .for_each(|node| _ = fs::remove_file(chaos.bed.cni_result_path(node, &blinking[node])));
    _ = fs::remove_file(chaos.bed.cni_result_path(1 - survivor, &chaos.successor.0));
    chaos.bed.sync();
    chaos.stop_successor();
    let (packets, Chaos { mut bed, excused, counts, .. }) = (traffic.stop(), chaos);
    println!("seed {seed}, {minutes} min: {counts:?}\n{packets:?}, of which during tampering {excused:?}");
    assert!(
        ["edits", "kills", "addresses reused", "lookups"].iter().all(|step| counts.contains_key(step)),
        "too little happened"
    );
    assert_eq!((packets.leaked, packets.lost), (excused.leaked, excused.lost), "seed {seed}");
    bed.expect(&open, &closed);

    // The first third is for warming up. A leak would raise even the lowest of the last third.
    let thirds = Vec::from_iter(usage.chunks(usage.len().div_ceil(3)));
    let [memory, descriptors] = [0, 1].map(|column| {
        let range = |third: &&[[f64; 2]]| {
            third
                .iter()
                .fold((f64::MAX, 0_f64), |(low, high), row| (low.min(row[column]), high.max(row[column])))
        };
        Vec::from_iter(thirds.iter().map(range))
    });
    println!("by thirds, lowest and highest: MiB {memory:.1?}, descriptors {descriptors:?}");
    assert!(memory[2].0 <= memory[1].1 * 1.05 && descriptors[2].0 <= descriptors[1].1);
}

/// Other tests use the control plane afterwards, even if this one fails in an outage.
struct Outages(netns::Netns);

impl Drop for Outages {
    fn drop(&mut self) {
        podfence_e2e::nft(&self.0, &["add table inet outage; delete table inet outage"], "");
    }
}

impl Chaos {
    fn step(&mut self, traffic: &Traffic) {
        if self.outage.is_some_and(|end| Instant::now() >= end) {
            self.end_outage();
        }
        let node = self.rng.usize(..2);
        let name = match self.rng.u32(..1000) {
            0..20 => self.kill(),
            20..26 if self.outage.is_none() => self.begin_outage(),
            26..27 => (self.relay.go_silent(), "silences").1,
            27..45 => self.tamper(node, traffic),
            45..200 => self.blink(node),
            200..400 => self.widen(),
            400..550 => self.tier(),
            550..600 => (self.bed.control.api.apply(&Lookups::edited(&mut self.rng)), "domain rule edits").1,
            600..750 => self.look_up(),
            _ => self.churn(),
        };
        *self.counts.entry(name).or_default() += 1;
        thread::sleep(Duration::from_millis(self.rng.u64(..30)));
    }

    fn look_up(&mut self) -> &'static str {
        let (host, _, traffic) = &self.successor;
        let is_answered = self.lookups.look_up(&mut self.rng, traffic.is_none().then_some(host));
        if is_answered { "lookups" } else { "lookups with no answer" }
    }

    fn kill(&mut self) -> &'static str {
        self.bed.machines[1 - self.survivor].agent = None;
        (0..self.rng.u8(..4)).for_each(|_| _ = self.churn());
        if self.rng.bool() {
            self.reuse_address();
        }
        self.bed.start_agent(1 - self.survivor);
        "kills"
    }

    /// A pod that nothing isolates and one under deny-all take turns. The second sends from its first moment.
    fn reuse_address(&mut self) {
        let (node, was_denied) = (1 - self.survivor, self.stop_successor());
        self.bed.tear_down(node, &self.successor.0.clone());
        self.bed.control.api.delete(&self.successor.1);
        let pod = Pod::new(if was_denied { "free/pod" } else { "a/successor" }, node, REUSED).0;
        self.bed.control.api.apply(&pod);
        let (host, outside) = (self.bed.wire(node, REUSED), &self.bed.outside);
        let site = self.bed.site(INHERITED);
        let paths = [(&host, outside, 59), (outside, &host, 59), (&host, &site, 80)];
        let start = || Traffic::start(&[], &paths, Duration::from_millis(1));
        let traffic = (!was_denied).then(start);
        self.bed.write_cni_result(node, &host, &pod, &self.bed.uid(&pod));
        self.successor = (host, pod, traffic);
        *self.counts.entry("addresses reused").or_default() += 1;
    }

    /// Returns whether it was one under deny-all.
    fn stop_successor(&mut self) -> bool {
        let Some(traffic) = self.successor.2.take() else { return false };
        let counts = traffic.stop();
        assert_eq!(counts.leaked, mem::take(&mut self.successor_excused), "a reused address: {counts:?}");
        *self.counts.entry("packets of reused addresses").or_default() += counts.denied as u32;
        true
    }

    /// Connections are either closed at once, or lost without a word.
    fn begin_outage(&mut self) -> &'static str {
        self.outage = Some(Instant::now() + Duration::from_millis(self.rng.u64(200..7000)));
        if self.rng.bool() {
            self.relay.allow(self.rng.usize(..4000));
        } else {
            self.in_control_plane(r#"table inet outage { chain in { type filter hook input priority 0; iifname != "lo" drop; }; }"#);
        }
        "outages"
    }

    fn end_outage(&mut self) {
        self.outage = None;
        self.relay.restore();
        self.in_control_plane("add table inet outage; delete table inet outage");
    }

    fn in_control_plane(&self, script: &str) {
        podfence_e2e::nft(&self.bed.control.netns, &["-f", "/dev/stdin"], script);
    }

    /// Only an agent that has had its lists can repair, and it must do so during an outage too.
    fn tamper(&mut self, node: usize, traffic: &Traffic) -> &'static str {
        let agent = self.bed.agent(node);
        if !agent.process.log().contains("INFO ready") {
            return "edits left out";
        }
        let (repairs, before) = (agent.metric("podfence_repairs_total"), traffic.settled());
        let reused = || self.successor.2.as_ref().map_or(0, |traffic| traffic.settled().leaked);
        let (edit, reused_before) =
            (EDITS[self.rng.usize(..EDITS.len() - usize::from(node == ROUTED))], reused());
        load(&self.bed.node(node), edit);
        let tables = if edit == "flush ruleset" && node == BRIDGED { 2.0 } else { 1.0 };
        agent.await_at_least("podfence_repairs_total", repairs + tables);
        self.lookups.await_refill(&self.bed, node);
        self.successor_excused += reused() - reused_before;
        let after = traffic.settled();
        self.excused.leaked += after.leaked - before.leaked;
        self.excused.lost += after.lost - before.lost;
        "edits"
    }

    fn blink(&mut self, node: usize) -> &'static str {
        let sandbox = &self.blinking[node];
        let pod = Pod::new(&format!("a/blinking{node}"), node, 2).addresses(&sandbox.addresses).0;
        let exists = self.bed.control.api.applied().any(|object| *object == pod);
        match self.rng.u8(..4) {
            0 => _ = fs::remove_file(self.bed.cni_result_path(node, sandbox)),
            1 if exists => self.bed.write_cni_result(node, sandbox, &pod, &self.bed.uid(&pod)),
            _ if exists => self.bed.control.api.delete(&pod),
            _ => self.bed.control.api.apply(&pod),
        }
        "pod starts and ends"
    }

    /// Changes the chains and sets of the steady pods, on ports that the traffic does not use.
    fn widen(&mut self) -> &'static str {
        let peers = [
            json!({"namespaceSelector": {}}),
            json!({"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": "a"}}}),
            named("client"),
        ];
        let mut rule = |field: &str| json!({field: [self.rng.choice(&peers)], "ports": udp(self.rng.u16(90..94))["ports"]});
        let spec = json!({"podSelector": {}, "ingress": [rule("from")], "egress": [rule("to")], "policyTypes": ["Ingress", "Egress"]});
        let extra: Value = policy(&format!("a/extra{}", self.rng.u8(..3)), spec);
        self.bed.control.api.apply(&extra);
        if self.rng.u8(..3) == 0 {
            self.bed.control.api.delete(&extra);
        }
        "policy edits"
    }

    /// Does the same with cluster-wide policies, before and after the steady one.
    fn tier(&mut self) -> &'static str {
        let peers = [
            json!({"namespaces": {}}),
            json!({"pods": {"podSelector": {"matchLabels": {"app": "a"}}}}),
            pods("client"),
        ];
        let rng = &mut self.rng;
        let mut rule = || {
            let (action, field) = (rng.choice(["Accept", "Deny", "Pass"]), rng.choice(["from", "to"]));
            acts(action.unwrap(), field.unwrap(), rng.choice(&peers).unwrap().clone(), rng.u16(90..94))
        };
        let rules = [rule(), rule(), rule(), rule()];
        let (tier, name, pod) = rng
            .choice([
                ("Admin", "early", "server"),
                ("Admin", "then", "server"),
                ("Admin", "any", "client"),
                ("Baseline", "last", "client"),
            ])
            .unwrap();
        let extra = tiered(tier, name, pod, &rules);
        self.bed.control.api.apply(&extra);
        if self.rng.u8(..4) == 0 {
            self.bed.control.api.delete(&extra);
        }
        "cluster policy edits"
    }

    fn churn(&mut self) -> &'static str {
        self.world.step();
        self.bed.control.api.follow(&self.world);
        "random changes"
    }

    /// The survivor's resident MiB and open descriptors.
    fn usage(&self) -> [f64; 2] {
        let agent = self.bed.agent(self.survivor);
        [agent.metric("process_resident_memory_bytes") / f64::from(1 << 20), agent.metric("process_open_fds")]
    }
}
