//! `reach` for selectors that match nothing, against the evaluator with pods that they would match.

use std::{collections::BTreeMap, net::IpAddr};

use fastrand::Rng;
use fixtures::{
    OUTSIDE, lan_addresses, pod_addresses,
    random::{NAMESPACES, PORTS, World},
};
use itertools::{Itertools, iproduct};
use podfence_workbench::{
    addressing::Family,
    inventory::Inventory,
    reach::{Connection, ConnectionPeer, Selectors},
};
use policy::{
    Cluster, Decision, Direction, FlowEndpoint, Id, Labels, Location, NAMESPACE_NAME_LABEL, Name, NamedPort,
    Namespace, Operator, Peer, Pod, Port, Protocol, ResolvedFlow, Selector, Verdict,
};

use crate::support::{inventory, objects, with_matrix};

type FlowPort = Option<(Protocol, u16)>;
/// A pod or an outside host.
type Host = (Option<Pod>, IpAddr);

const NAMES: [&str; 2] = ["http", "admin"];
/// No selector has this value.
const OTHER: &str = "c";

/// A world with at most two pods, its model with a further namespace for each set of labels, and pods of each kind.
struct Case {
    inventory: Inventory,
    cluster: Cluster,
    added: Vec<Pod>,
    rng: Rng,
}

impl Case {
    fn new(seed: u64) -> Self {
        let (mut objects, mut pods) = (objects(&World::new(seed), seed), 0..seed % 3);
        objects.retain(|object| object["kind"] != "Pod" || pods.next().is_some());
        let mut inventory = inventory(&objects);
        inventory.workloads.retain(|workload| {
            !workload.pods[0].host_network && workload.pods[0].pod.addresses.iter().any(IpAddr::is_ipv4)
        });
        for name in NAMESPACES.map(Name::from) {
            inventory.cluster.namespaces.entry(name).or_insert_with_key(loader::implied_namespace);
        }
        let values = [None, Some("a"), Some("b"), Some(OTHER)];
        let labels = Vec::from_iter(iproduct!(values, values).map(|(app, tier)| {
            let pairs = [("app", app), ("tier", tier)].into_iter();
            BTreeMap::from_iter(pairs.filter_map(|(key, value)| Some((key.into(), value?.into()))))
        }));
        let mut cluster = inventory.cluster.clone();
        for (index, labels) in labels.iter().enumerate() {
            let name = Name::from(format!("added{index}"));
            let namespace =
                Namespace { id: Id::new("", &name), labels: Labels::of_namespace(&name, labels.clone()) };
            cluster.namespaces.insert(name, namespace.into());
        }
        let added = iproduct!(cluster.namespaces.keys(), &labels).map(|(namespace, labels)| Pod {
            id: Id::new(namespace, "added"),
            labels: labels.clone().into(),
            ..Pod::default()
        });
        Self { added: added.collect(), inventory, cluster, rng: Rng::with_seed(seed) }
    }

    fn labels_of(&self, pod: &Pod) -> &Labels {
        &self.cluster.namespaces[&pod.id.namespace].labels
    }

    /// Those that an end stands for. An added pod has no address yet.
    fn hosts(&self, end: &ConnectionPeer<'_>) -> Vec<Host> {
        match end {
            ConnectionPeer::Workload(id) => {
                let pod = &self.inventory.workloads.iter().find(|each| each.id == **id).unwrap().pods[0].pod;
                vec![(Some(pod.clone()), pod.addresses[0])]
            }
            ConnectionPeer::Pods(selector) => {
                let pods = self.added.iter().filter(|pod| selector.matches(self.labels_of(pod), &pod.labels));
                pods.map(|pod| (Some(pod.clone()), IpAddr::from([0; 4]))).collect()
            }
            ConnectionPeer::Ranges { cidrs } => cidrs.iter().map(|cidr| (None, cidr.network())).collect(),
            ConnectionPeer::Domain { .. } | ConnectionPeer::Nodes(_) => Vec::new(),
        }
    }

    /// Whether a pod has only the labels that its selector requires.
    fn is_plain(&self, end: &ConnectionPeer<'_>, (pod, _): &Host) -> bool {
        let (ConnectionPeer::Pods(selector), Some(pod)) = (end, pod) else { return true };
        let has_no_more = |selector: &Selector, labels: &Labels| {
            labels.iter().filter(|(key, _)| key != NAMESPACE_NAME_LABEL).all(|(key, value)| {
                let mut own = selector.requirements().iter().filter(|each| each.key == *key);
                own.any(|each| {
                    matches!(each.operator, Operator::In(_))
                        || each.operator == Operator::Exists && value == OTHER
                })
            })
        };
        let is_known = self.inventory.cluster.namespaces.contains_key(&pod.id.namespace);
        has_no_more(&selector.pods, &pod.labels)
            && if is_known {
                !selector.namespaces.requirements().is_empty()
            } else {
                has_no_more(&selector.namespaces, self.labels_of(pod))
            }
    }

    /// One of these, and if it is an added pod, at any address and with `names` for the port.
    fn pick(&mut self, hosts: &[Host], port: FlowPort, names: &[&str]) -> Host {
        let (mut pod, mut address) = hosts[self.rng.usize(..hosts.len())].clone();
        if let Some(pod) = pod.as_mut().filter(|pod| pod.addresses.is_empty()) {
            address = pod_addresses(self.rng.usize(..2), self.rng.choice([0, 2, 3, 4, 200]).unwrap())[0];
            let named = iproduct!(port, names)
                .map(|((protocol, number), name)| (NamedPort { protocol, name: (*name).into() }, number));
            pod.ports = Vec::from_iter(named).into();
        }
        (pod, address)
    }

    fn evaluate(&self, hosts: &[Host; 2], port: FlowPort) -> Verdict {
        let [source, destination] = hosts.each_ref().map(|(pod, address)| FlowEndpoint {
            pod: pod.as_ref(),
            at: Location::Address(*address),
            names: &[],
        });
        self.cluster.evaluate_resolved(
            &ResolvedFlow { source, destination, port, sent_by: None, to_itself: false },
            false,
        )
    }

    /// Whether some hosts at two ends get this verdict.
    fn finds(
        &mut self,
        ends: &[Vec<Host>; 2],
        port: FlowPort,
        name: Option<&str>,
        allowed: bool,
        tries: usize,
    ) -> bool {
        (0..tries).any(|_| {
            let names =
                Vec::from_iter(NAMES.into_iter().filter(|each| self.rng.bool() || name == Some(each)));
            let hosts = ends.each_ref().map(|hosts| self.pick(hosts, port, &names));
            self.evaluate(&hosts, port).allowed() == allowed
        })
    }
}

fn ports() -> Vec<FlowPort> {
    iproduct!(Protocol::ALL, PORTS.into_iter().chain([83, 9999])).map(Some).chain([None]).collect()
}

/// Each port of a row, and each number that a name of it may have.
fn ports_of<'a>(row: &Connection<'a>) -> Vec<Vec<(FlowPort, Option<&'a str>)>> {
    let numbers = ports().into_iter().filter(|port| row.ports.contains(*port)).map(|port| vec![(port, None)]);
    let names = row.named_ports.iter().map(|&port| {
        let Port::Named(NamedPort { protocol, name }) = port else { panic!("{port:?}") };
        let numbers = ports().into_iter().filter(|port| port.is_some_and(|port| port.0 == *protocol));
        numbers.map(|port| (port, Some(&**name))).collect()
    });
    numbers.chain(names).collect()
}

#[test]
fn the_rows_of_selectors_are_what_the_evaluator_gives_their_pods() {
    let (mut counts, mut named, mut found) = ([0, 0], 0, 0);
    // The last two have several port names in one row, and a Deny of a name that a workload lacks.
    for seed in (0..14).chain([24, 302]) {
        let mut case = Case::new(seed);
        let inventory = case.inventory.clone();
        with_matrix(&inventory, Some(Family::IPv4), |matrix| {
            let selectors = Selectors::new(matrix);
            let rows = Vec::from_iter(selectors.connections(None));
            for row in rows
                .iter()
                .filter(|row| !matches!(row.to, ConnectionPeer::Nodes(_) | ConnectionPeer::Domain { .. }))
            {
                let (ends, listed) = ([&row.from, &row.to].map(|end| case.hosts(end)), ports_of(row));
                let about = format!("seed {seed}: {} -> {} on {}", row.from, row.to, row.describe_ports());
                for choices in case.rng.choose_multiple(&listed, 2) {
                    assert!(finds(&mut case, &ends, choices, true), "{about}: never on {choices:?}");
                }
                let all = listed.concat();
                if row.partly {
                    assert!(finds(&mut case, &ends, &all, false), "{about}: always");
                } else {
                    assert!(
                        !all.iter().any(|(port, name)| case.finds(&ends, *port, *name, false, 3)),
                        "{about}"
                    );
                }
                counts[usize::from(row.partly)] += 1;
                named += row.named_ports.len();
            }

            let workloads = inventory.workloads.iter().map(|workload| ConnectionPeer::Workload(&workload.id));
            let outside = [lan_addresses(OUTSIDE)[0], [8; 4].into(), [200; 4].into()];
            let outside = outside.map(|address| ConnectionPeer::Ranges { cidrs: vec![address.into()] });
            let ends = selectors.ends().cloned().chain(workloads).chain(outside);
            let ends = Vec::from_iter(ends.map(|end| (case.hosts(&end), end)));
            for ((sources, from), (destinations, to)) in iproduct!(&ends, &ends) {
                if [from, to].iter().any(|end| matches!(end, ConnectionPeer::Pods(_))) {
                    let rows = Vec::from_iter(
                        rows.iter().filter(|row| is_within(from, &row.from) && is_within(to, &row.to)),
                    );
                    found += assert_listed(&mut case, [from, to], [sources, destinations], &rows, seed);
                }
            }
        });
    }
    assert!(
        counts.iter().all(|count| *count > 100) && named > 10 && found > 2_000,
        "{counts:?} {named} {found}"
    );
}

fn finds(case: &mut Case, ends: &[Vec<Host>; 2], ports: &[(FlowPort, Option<&str>)], allowed: bool) -> bool {
    ports.iter().cycle().take(300_000).any(|(port, name)| case.finds(ends, *port, *name, allowed, 1))
}

fn is_within(end: &ConnectionPeer<'_>, listed: &ConnectionPeer<'_>) -> bool {
    match (end, listed) {
        (ConnectionPeer::Ranges { cidrs: own }, ConnectionPeer::Ranges { cidrs }) => {
            cidrs.iter().any(|cidr| cidr.contains(&own[0]))
        }
        _ => end == listed,
    }
}

/// What is allowed for pods with no further labels has a row, and so has what a rule for the one selector allows.
fn assert_listed(
    case: &mut Case,
    ends: [&ConnectionPeer<'_>; 2],
    hosts: [&[Host]; 2],
    rows: &[&Connection<'_>],
    seed: u64,
) -> usize {
    let plain = [0, 1]
        .map(|at| Vec::from_iter(hosts[at].iter().filter(|host| case.is_plain(ends[at], host)).cloned()));
    let selector = ends
        .iter()
        .filter_map(|end| if let ConnectionPeer::Pods(pods) = end { Some(*pods) } else { None })
        .exactly_one()
        .ok();
    let mut found = 0;
    for (port, is_plain) in
        iproduct!(ports(), [true, false]).filter(|(_, is_plain)| *is_plain || selector.is_some())
    {
        let name = case.rng.choice([None, Some(NAMES[0]), Some(NAMES[1])]).unwrap().filter(|_| is_plain);
        let picked =
            [0, 1].map(|at| case.pick(if is_plain { &plain[at] } else { hosts[at] }, port, name.as_slice()));
        let verdict = case.evaluate(&picked, port);
        let names_it = |direction: Direction| {
            let Decision::Allowed(origin) = &verdict[direction] else { return false };
            let policy = &case.cluster.policies[&origin.policy];
            let peers = &policy.rules[direction].as_ref().unwrap()[origin.rule].peers;
            let (own, far) = direction.pick((ends[0], ends[1]), (ends[1], ends[0]));
            *own == ConnectionPeer::Pods(&policy.subject)
                || peers
                    .iter()
                    .any(|peer| matches!(peer, Peer::Pods(pods) if *far == ConnectionPeer::Pods(pods)))
        };
        if verdict.allowed() && (is_plain || Direction::ALL.into_iter().any(names_it)) {
            let has_name = |port: &&Port| matches!(port, Port::Named(port) if name == Some(&*port.name));
            let is_listed =
                rows.iter().any(|row| row.ports.contains(port) || row.named_ports.iter().any(has_name));
            assert!(is_listed, "seed {seed}: {} -> {} on {port:?} {name:?}: {picked:?}", ends[0], ends[1]);
            found += 1;
        }
    }
    found
}
