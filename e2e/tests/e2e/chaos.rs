//! Churn, SIGKILL, API faults and tampering at random, under traffic whose verdicts never change.
//!
//! `CHAOS_SEED` and `CHAOS_MINUTES` choose the run. One node's agent is never killed, so that its
//! memory and descriptors can be followed: the routed node's for an odd seed.

use std::{
    fs, thread,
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

use crate::support::*;

const EDITS: [&str; 6] = [
    "flush ruleset",
    "flush table inet podfence",
    "flush map inet podfence ingress_pods4; flush set inet podfence ingress_isolated4",
    "insert rule inet podfence deny_ingress accept",
    "add chain inet podfence forward_egress { policy drop; }",
    "flush set inet podfence closure; flush chain inet podfence egress_unclaimed",
];

struct Chaos {
    bed: Bed,
    relay: Relay,
    rng: Rng,
    world: World,
    survivor: usize,
    /// A sandbox under deny-all on each node, whose Pod and CNI result come and go.
    blinking: [Host; 2],
    /// When the present outage ends.
    outage: Option<Instant>,
    /// What leaked and was lost between an edit and its repair.
    excused: PacketCounts,
    counts: std::collections::BTreeMap<&'static str, u32>,
}

#[test]
fn chaos_leaks_nothing_outside_tampering_and_ends_in_step() {
    let (seed, minutes) = (setting("CHAOS_SEED", 1), setting("CHAOS_MINUTES", 1));
    let mut bed = Bed::without_agents();
    let relay = Relay::start(&bed.control);
    bed.extra_flags = vec![relay.flag()];
    let _world = [BRIDGED, ROUTED].map(|node| Vec::from_iter(NUMBERS.map(|_| bed.sandbox(node))));
    let [servers, clients] = ["server", "client"].map(|role| {
        [BRIDGED, ROUTED].map(|node| {
            bed.pod_with(&format!("a/{role}{node}"), node, |pod| pod.labels(json!({"pod": role}))).0
        })
    });
    let (blinking, outside) = ([BRIDGED, ROUTED].map(|node| bed.sandbox(node)), bed.outside.clone());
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

    let traffic = Traffic::start(&allowed, &denied, Duration::from_millis(1));
    let (rng, world, survivor) = (Rng::with_seed(seed), World::new(seed), seed as usize % 2);
    let (outage, excused, counts) = Default::default();
    let mut chaos =
        Chaos { bed, relay, rng, world, survivor, blinking: blinking.clone(), outage, excused, counts };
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
    chaos.bed.sync();
    let (packets, Chaos { mut bed, excused, counts, .. }) = (traffic.stop(), chaos);
    println!("seed {seed}, {minutes} min: {counts:?}\n{packets:?}, of which during tampering {excused:?}");
    assert!(["edits", "kills"].iter().all(|step| counts.contains_key(step)), "too little happened");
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
            _ => self.churn(),
        };
        *self.counts.entry(name).or_default() += 1;
        thread::sleep(Duration::from_millis(self.rng.u64(..30)));
    }

    fn kill(&mut self) -> &'static str {
        self.bed.machines[1 - self.survivor].agent = None;
        (0..self.rng.u8(..4)).for_each(|_| _ = self.churn());
        self.bed.start_agent(1 - self.survivor);
        "kills"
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
        load(&self.bed.node(node), EDITS[self.rng.usize(..EDITS.len())]);
        agent.await_at_least("podfence_repairs_total", repairs + 1.0);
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
