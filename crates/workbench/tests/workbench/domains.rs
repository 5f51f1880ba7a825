//! Domain names against the evaluator, in random clusters that are given many domain rules.

use std::net::IpAddr;

use fastrand::Rng;
use fixtures::{
    Pod, cluster_policy, namespace, pod_addresses,
    random::{NAMESPACES, PORTS, World, flows, hosts},
};
use podfence_workbench::{
    addressing::{Addressing, Family},
    diff::diff,
    explain::{Explainer, Verdict},
    lint::{Lint, lint},
    matrix::Matrix,
    pod_classes::PodClasses,
    reach::{Connection, ConnectionPeer, reach},
    suggest::ObservedFlow,
};
use policy::{Cluster, Direction, DomainPattern, Flow, NAMESPACE_NAME_LABEL, Policy, Protocol, Tier};
use serde_json::{Value, json};

use crate::{
    against_evaluator::port_of,
    drafts::{seen, suggested},
    support::{inventory, is_about, model, objects, with_matrix},
};

const PATTERNS: [&str; 5] =
    ["example.com", "*.example.com", "a.example.com", "*.a.example.com", "b.a.example.com"];
const NETWORKS: [&[&str]; 6] = [
    &["0.0.0.0/0", "::/0"],
    &["0.0.0.0/0", "::/0"],
    &["0.0.0.0/0"],
    &["0.0.0.0/1", "128.0.0.0/1"],
    &["192.168.0.0/16", "fc00::/7"],
    &["203.0.113.0/24", "2001:db8::/32"],
];
/// One from each interval of public addresses that a block here or in a world has.
const PUBLIC: [&str; 5] = ["11.0.0.1", "198.51.100.1", "203.0.113.1", "2001:db8::1", "2400::1"];
const PRIVATE: [&str; 3] = ["10.9.9.9", "192.168.7.7", "fd00:9::9"];
const DNS_POD: u8 = 9;

fn rule(rng: &mut Rng) -> Value {
    let mut rule = match rng.u8(..7) {
        0..3 => json!({"action": "Accept", "to": [{"domainNames": rng.choose_multiple(PATTERNS, 2)}]}),
        3 => json!({"action": "Accept", "to": [{"domainNames": [rng.choice(PATTERNS)]}]}),
        _ => {
            let action = rng.choice(["Accept", "Deny", "Deny", "Pass"]);
            json!({"action": action, "to": [{"networks": rng.choice(NETWORKS)}]})
        }
    };
    if rng.bool() {
        rule["protocols"] = json!([{"tcp": {"destinationPort": {"number": rng.choice(PORTS)}}}]);
    }
    rule
}

/// A world with a DNS pod, and with policies of names that `rules` seeds.
fn world(seed: u64, rules: u64) -> Vec<Value> {
    let (mut objects, mut rng) = (objects(&World::new(seed), seed), Rng::with_seed(rules));
    objects.push(namespace("kube-system", json!({})));
    objects.push(Pod::new("kube-system/dns", 0, DNS_POD).labels(json!({"k8s-app": "kube-dns"})).0);
    objects.extend((0..3).map(|index| {
        let homes = json!({"key": NAMESPACE_NAME_LABEL, "operator": "In", "values": rng.choose_multiple(NAMESPACES, 2)});
        let spec = json!({
            "tier": rng.choice(["Admin", "Admin", "Baseline"]),
            "priority": rng.u8(..4),
            "subject": {"namespaces": {"matchExpressions": [homes]}},
            "egress": Value::from_iter((0..3).map(|_| rule(&mut rng))),
        });
        cluster_policy(&format!("names-{index}"), spec)
    }));
    objects
}

/// A source and a port for a name that a pattern matches, and no narrower one.
struct Question {
    source: IpAddr,
    pattern: DomainPattern,
    port: (Protocol, u16),
}

impl Question {
    fn all(cluster: &Cluster) -> Vec<Self> {
        let sources = hosts().into_iter().flatten().filter(|address| cluster.holder(*address).is_some());
        let each = |source| {
            let ports = [(Protocol::Tcp, PORTS[0]), (Protocol::Tcp, PORTS[1]), (Protocol::Udp, PORTS[0])];
            PATTERNS.map(|pattern| ports.map(|port| Self { source, pattern: pattern.parse().unwrap(), port }))
        };
        sources.flat_map(each).flatten().collect()
    }

    fn name(&self) -> String {
        self.pattern.as_str().replace('*', "x.y")
    }

    fn flows(&self, addresses: &[&str]) -> Vec<Flow> {
        let addresses = addresses.iter().map(|address| address.parse::<IpAddr>().unwrap());
        let flow = |to| Flow {
            names: vec![self.name().parse().unwrap()],
            ..Flow::new(self.source, to, Some(self.port))
        };
        addresses.filter(|to| to.is_ipv4() == self.source.is_ipv4()).map(flow).collect()
    }

    fn anywhere(&self) -> Vec<Flow> {
        [self.flows(&PUBLIC), self.flows(&PRIVATE)].concat()
    }

    fn can_look_up(&self, cluster: &Cluster) -> bool {
        let server = pod_addresses(0, DNS_POD)[usize::from(self.source.is_ipv6())];
        cluster.evaluate(&Flow::new(self.source, server, Some((Protocol::Udp, 53)))).allowed()
    }

    /// The connections from its source on its port, each with its pattern.
    fn rows<'a>(
        &self,
        connections: &'a [Connection<'a>],
        cluster: &Cluster,
    ) -> Vec<(&'a DomainPattern, bool)> {
        let pod = &cluster.holder(self.source).unwrap().id;
        let rows = connections.iter().filter(|each| each.ports.contains(Some(self.port)));
        let rows = rows.filter_map(|each| match (&each.from, &each.to) {
            (ConnectionPeer::Workload(id), ConnectionPeer::Domain { pattern }) if id.id() == *pod => {
                Some((*pattern, each.partly))
            }
            _ => None,
        });
        rows.collect()
    }

    /// Whether a flow is listed, by a pattern that matches its name or by its address.
    fn is_listed(&self, flow: &Flow, connections: &[Connection<'_>], cluster: &Cluster) -> bool {
        self.rows(connections, cluster).iter().any(|(pattern, _)| pattern.covers(&self.pattern))
            || connections.iter().any(|each| each.ports.contains(flow.port) && is_about(each, cluster, flow))
    }

    /// Whether its own pattern is listed without reserve.
    fn is_promised(&self, connections: &[Connection<'_>], cluster: &Cluster) -> bool {
        self.rows(connections, cluster).contains(&(&self.pattern, false))
    }
}

#[test]
fn reach_lists_what_a_name_opens_and_promises_only_what_every_public_address_gets() {
    let mut counts = [0, 0];
    for (seed, family) in (0..30).flat_map(|seed| Family::ALL.map(|family| (seed, family))) {
        let objects = world(seed, seed);
        let cluster = model(&objects, &[]);
        with_matrix(&inventory(&objects), Some(family), |matrix| {
            let connections = Vec::from_iter(reach(matrix, None));
            for question in Question::all(&cluster).iter().filter(|each| Family::of(each.source) == family) {
                let allowed = |flow: &Flow| cluster.evaluate(flow).allowed();
                for flow in question.anywhere().iter().filter(|flow| allowed(flow)) {
                    assert!(question.is_listed(flow, &connections, &cluster), "seed {seed}: {flow:?}");
                }
                let is_promised = question.is_promised(&connections, &cluster);
                assert!(!is_promised || question.flows(&PUBLIC).iter().all(allowed), "seed {seed}");
                counts[usize::from(is_promised)] += 1;
            }
        });
    }
    assert!(counts.iter().all(|count| *count > 250), "{counts:?}");
}

#[test]
fn diff_lists_every_verdict_for_a_name_that_changes_and_no_other() {
    let mut promised = 0;
    for (seed, family) in (0..30).flat_map(|seed| Family::ALL.map(|family| (seed, family))) {
        let sides = [world(seed, seed), world(seed, seed + 1000)];
        let clusters = sides.each_ref().map(|objects| model(objects, &[]));
        let inventories = sides.each_ref().map(|objects| inventory(objects));
        let addressing = Addressing::new(&inventories.each_ref(), &[], Some(family));
        let classes = inventories.each_ref().map(|inventory| PodClasses::new(inventory, &addressing));
        let matrices = classes.each_ref().map(Matrix::new);
        let (same, diff) = (diff([&matrices[0]; 2], None), diff(matrices.each_ref(), None));
        assert!(same.opened.is_empty() && same.closed.is_empty(), "seed {seed}");
        let [opened, closed] =
            [&diff.opened, &diff.closed].map(|changes| Vec::from_iter(changes.connections()));
        for question in Question::all(&clusters[0]).iter().filter(|each| Family::of(each.source) == family) {
            for (listed, change) in [(&opened, [false, true]), (&closed, [true, false])] {
                let changes = |flow: &Flow| {
                    clusters.each_ref().map(|cluster| cluster.evaluate(flow).allowed()) == change
                };
                for flow in question.anywhere().iter().filter(|flow| changes(flow)) {
                    assert!(question.is_listed(flow, listed, &clusters[0]), "seed {seed}: {flow:?}");
                }
                if question.is_promised(listed, &clusters[0]) {
                    assert!(question.flows(&PUBLIC).iter().all(changes), "seed {seed}");
                    promised += 1;
                }
            }
        }
    }
    assert!(promised > 100, "{promised}");
}

#[test]
fn explain_is_right_for_every_public_address_or_admits_a_guess_and_its_fix_works() {
    let (mut guesses, mut without_dns, mut tiers) = (0, 0, [0, 0, 0]);
    for seed in 0..120 {
        let objects = world(seed, seed);
        let (cluster, inventory) = (model(&objects, &[]), inventory(&objects));
        for question in Rng::with_seed(seed).choose_multiple(Question::all(&cluster), 12) {
            let addressing = Addressing::new(&[&inventory], &[], Some(Family::of(question.source)));
            let classes = PodClasses::new(&inventory, &addressing);
            let public = question.flows(&PUBLIC);
            let explanation = Explainer::new(&classes, "east")
                .explain(&question.source.to_string(), &question.name(), Some(&port_of(&public[0])))
                .unwrap();
            let works = |cluster: &Cluster| {
                let resolves = question.can_look_up(cluster);
                Vec::from_iter(public.iter().map(|flow| resolves && cluster.evaluate(flow).allowed()))
            };
            let (each, is_allowed) = (works(&cluster), explanation.verdict == Verdict::Allowed);
            assert!(each.contains(&is_allowed), "seed {seed}: {public:?}");
            assert_eq!(explanation.is_guess, each.contains(&!is_allowed), "seed {seed}: {public:?}");
            guesses += usize::from(explanation.is_guess);
            without_dns += usize::from(!question.can_look_up(&cluster));
            assert_eq!(explanation.fix.policies.is_empty(), is_allowed, "seed {seed}: {public:?}");
            if !is_allowed {
                let fixed = model(&objects, &explanation.fix.policies);
                assert!(works(&fixed).contains(&true), "seed {seed}: {public:?}");
                let mut some = flows().into_iter().step_by(23);
                assert!(
                    some.all(|flow| fixed.evaluate(&flow).allowed() || !cluster.evaluate(&flow).allowed())
                );
            }
            for policy in
                explanation.fix.policies.iter().filter(|policy| policy.domain_patterns().next().is_some())
            {
                tiers[(policy.tier.cmp(&Tier::Namespace) as isize + 1) as usize] += 1;
            }
        }
    }
    let [admin, namespace, baseline] = tiers;
    assert!(guesses > 5 && without_dns > 25, "{guesses} {without_dns}");
    assert!(admin > 25 && namespace == 0 && baseline > 5, "{tiers:?}");
}

fn seen_by_name(cluster: &Cluster, flow: &Flow, name: &str) -> ObservedFlow {
    let mut observed = seen(cluster, flow, Direction::Egress);
    observed.destination.name = Some(name.into());
    observed
}

#[test]
fn what_is_suggested_for_flows_with_names_allows_them_by_name_and_lets_the_pod_look_them_up() {
    let mut drafted = 0;
    for seed in 0..60 {
        let (objects, mut rng) = (world(seed, seed), Rng::with_seed(seed));
        let cluster = model(&objects, &[]);
        let passes = |cluster: &Cluster, flow: &Flow| {
            cluster.evaluate(flow).allowed() && cluster.evaluate_with_audited(flow).allowed()
        };
        let questions = Question::all(&cluster);
        let flows = questions.iter().map(|question| (question, rng.choice(question.anywhere()).unwrap()));
        let denied = Vec::from_iter(flows.filter(|(_, flow)| !passes(&cluster, flow)));
        let denied = rng.choose_multiple(denied, 12);
        let observed = denied.iter().map(|(question, flow)| {
            let name = if rng.bool() { question.name() } else { question.pattern.to_string() };
            seen_by_name(&cluster, flow, &name)
        });
        let after = suggested(&objects, &Vec::from_iter(observed));
        for (question, flow) in &denied {
            assert!(passes(&after, flow), "seed {seed}: {flow:?}");
            let unnamed = Flow { names: Vec::new(), ..flow.clone() };
            assert_eq!(
                after.evaluate(&unnamed).allowed(),
                cluster.evaluate(&unnamed).allowed(),
                "seed {seed}"
            );
            if flow.source.is_ipv4() && !after.evaluate(&unnamed).allowed() {
                assert!(question.can_look_up(&after), "seed {seed}: {flow:?}");
            }
        }
        drafted += denied.len();
    }
    assert!(drafted > 250, "{drafted}");
}

#[test]
fn a_draft_of_many_names_stays_within_the_limits_of_the_api() {
    let closed = fixtures::policy("a/closed", json!({"policyTypes": ["Egress"]}));
    let objects =
        [namespace("a", json!({})), Pod::new("a/web", 0, 2).labels(json!({"app": "web"})).0, closed];
    let cluster = model(&objects, &[]);
    let flows = Vec::from_iter((0..90).map(|index: u16| Flow {
        names: vec![format!("host{index}.example.com").parse().unwrap()],
        ..Flow::new(pod_addresses(0, 2)[0], PUBLIC[0].parse().unwrap(), Some((Protocol::Tcp, index.max(59))))
    }));
    let observed = flows.iter().map(|flow| seen_by_name(&cluster, flow, flow.names[0].as_str()));
    let after = suggested(&objects, &Vec::from_iter(observed));
    assert!(flows.iter().all(|flow| after.evaluate(flow).allowed()));
    let drafts = after.policies.values().filter(|policy| policy.tier != Tier::Namespace);
    let sizes =
        |policy: &Policy| Vec::from_iter(policy.rules(Direction::Egress).map(|(_, rule)| rule.peers.len()));
    let sizes = Vec::from_iter(drafts.map(|policy| sizes(policy)));
    assert_eq!(sizes, [[&[25, 25, 10][..], &[1; 22]].concat(), vec![1; 8]]);
}

#[test]
fn deleting_a_rule_that_is_called_redundant_or_shadowed_changes_no_verdict_for_a_name() {
    let mut domain_rules = 0;
    for seed in 0..50 {
        let objects = world(seed, seed);
        let cluster = model(&objects, &[]);
        let flows = Vec::from_iter(Question::all(&cluster).iter().flat_map(Question::anywhere));
        let findings = with_matrix(&inventory(&objects), None, |matrix| lint(matrix, 30000..=32767));
        for found in
            findings.iter().filter(|each| [Lint::REDUNDANT_RULE, Lint::SHADOWED_RULE].contains(&each.lint))
        {
            let Some(index) = found.at.field.path.strip_prefix("spec.egress[") else { continue };
            let mut without = cluster.clone();
            let policy = std::sync::Arc::make_mut(without.policies.get_mut(&found.at.object.id()).unwrap());
            let before = policy.domain_patterns().count();
            policy.rules.egress.as_mut().unwrap().remove(index.trim_end_matches(']').parse().unwrap());
            if policy.domain_patterns().count() < before {
                let differs =
                    |flow: &&Flow| cluster.evaluate(flow).allowed() != without.evaluate(flow).allowed();
                assert_eq!(flows.iter().find(differs), None, "seed {seed}: {}", found.at);
                domain_rules += 1;
            }
        }
    }
    assert!(domain_rules > 15, "{domain_rules}");
}
