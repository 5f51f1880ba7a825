//! Finds egress rules that leave a pod without DNS.

use std::collections::{BTreeMap, BTreeSet};

use loader::implied_namespace;
use policy::{
    Action, Block, Cluster, Decision, Direction, FlowEndpoint, Id, Location, NAMESPACE_NAME_LABEL, Name,
    Operator, Peer, Pod, PodSelector, Policy, Protocol, ResolvedFlow, Tier,
};

use crate::{
    citation::{Citation, object_of},
    cluster_names::SYSTEM,
    describe,
    dns::{PORT, is_server, may_be_cache, usual_server, with_system},
    inventory::{ObjectRef, new_pod},
    lint::{catalogue::Lint, linter::Linter},
    ports::Ports,
};

/// A pod that has just the labels which a policy asks for.
fn subject_of(policy: &Policy) -> Pod {
    let labels =
        policy.subject.pods.requirements().iter().filter_map(|requirement| match &requirement.operator {
            Operator::In(values) => Some((requirement.key.clone(), values.first()?.clone())),
            Operator::Exists => Some((requirement.key.clone(), Name::new())),
            Operator::NotIn(_) | Operator::DoesNotExist => None,
        });
    new_pod(Id::new(&policy.id.namespace, ""), BTreeMap::from_iter(labels).into(), Vec::new())
}

/// A server whose address is not known may be in any range, unless that is one address, as a Service's is, or
/// has holes, as "the internet" has.
fn may_hold_dns(block: &Block, server: Location<'_>) -> bool {
    let is_range = block.cidr.prefix_len() < block.cidr.max_prefix_len() && block.except.is_empty();
    may_be_cache(block) || is_range && server.straddles(block)
}

/// Where the input has no DNS pod, or no pod beside a policy, the usual one is assumed.
pub fn dns_blocked(linter: &mut Linter<'_>) {
    let Linter { inventory, classes, matrix, .. } = *linter;
    let (cluster, anywhere) = (with_system(classes.cluster), classes.addressing.anywhere());
    let usual = usual_server();
    let known = classes.pods().filter(|(instance, _)| is_server(&instance.pod));
    let known = BTreeSet::from_iter(known.flat_map(|(_, by_family)| by_family.iter().flatten()));
    let mut servers = Vec::from_iter(known.into_iter().map(|class| classes[*class].flow_end));
    servers.extend(servers.is_empty().then_some(FlowEndpoint {
        pod: Some(&usual),
        at: anywhere,
        names: &[],
    }));

    let is_wanted = |object: &ObjectRef| !linter.is_ignored(Lint::DNS_BLOCKED, object);
    let clients = classes.iter().enumerate().filter_map(|(index, class)| {
        let pod = class.flow_end.pod.filter(|pod| !is_server(pod))?;
        let policies = matrix.policies_of(index, Direction::Egress).map(|compiled| compiled.policy);
        let names = class.workloads.iter().map(|workload| &inventory.workloads[*workload].id);
        let names = names.filter(|id| is_wanted(id)).map(ToString::to_string);
        Some((pod, Vec::from_iter(policies), Vec::from_iter(names)))
    });
    let without_pods = cluster.policies.values().filter(|policy| {
        policy.tier == Tier::Namespace && inventory.workloads_in(&policy.id.namespace).is_empty()
    });
    let assumed = Vec::from_iter(without_pods.map(|policy| (subject_of(policy), policy)));
    let assumed = assumed.iter().map(|(pod, policy)| {
        (pod, cluster.policies_of(pod, Direction::Egress, false), vec![describe::pods(&policy.subject)])
    });

    let knows_labels = !inventory.served.is_empty()
        || inventory.details.objects.contains_key(&ObjectRef::new("Namespace", &Id::new("", SYSTEM)));
    let mut blocked = BTreeMap::<(Citation, Option<String>), BTreeSet<String>>::new();
    // The evaluator scans every policy that it has, so it is given only the client's.
    let mut reduced = Cluster { policies: BTreeMap::new(), ..Cluster::clone(&cluster) };
    for (pod, policies, names) in clients.chain(assumed) {
        let isolating = policies.iter().filter(|policy| policy.tier == Tier::Namespace);
        if names.is_empty() || !isolating.map(|policy| object_of(policy)).all(|object| is_wanted(&object)) {
            continue;
        }
        let shared = policies.iter().map(|policy| (policy.id.clone(), cluster.policies[&policy.id].clone()));
        reduced.policies = shared.collect();
        let denial = denial(&reduced, FlowEndpoint { pod: Some(pod), at: anywhere, names: &[] }, &servers);
        let Some(at) = denial.and_then(|decision| inventory.cite_decision(&decision)) else { continue };
        let needed = needed_labels(&policies, &usual).filter(|_| !knows_labels);
        blocked.entry((at, needed)).or_default().extend(names);
    }
    for ((at, needed), names) in blocked {
        let unless =
            needed.as_ref().map(|labels| format!(", unless {SYSTEM} has {labels}")).unwrap_or_default();
        let message =
            format!("UDP/53 to the cluster's DNS is denied for {}{unless}", describe::first_few(names));
        linter.report(Lint::DNS_BLOCKED.note_if(needed.is_some()), at, message);
    }
}

/// What a rule that is meant for DNS asks of the labels of its namespace, beside the name.
fn needed_labels(policies: &[&Policy], server: &Pod) -> Option<String> {
    let system = implied_namespace(&SYSTEM.into());
    let rules = policies.iter().flat_map(|policy| policy.rules.egress.iter().flatten());
    rules.filter(|rule| rule.action == Action::Accept).find_map(|rule| {
        let has_port =
            rule.ports.iter().any(|port| Ports::of(port, Some(server)).contains(Some((Protocol::Udp, PORT))));
        rule.peers.iter().find_map(|peer| {
            let Peer::Pods(PodSelector { namespaces, pods }) = peer else { return None };
            let wanted = namespaces.requirements();
            let names_system =
                wanted.iter().filter_map(|each| each.operator.values()).any(|values| values.contains(SYSTEM));
            let is_meant =
                has_port || rule.ports.is_empty() && (names_system || !pods.requirements().is_empty());
            let may_match =
                wanted.iter().all(|each| each.key != NAMESPACE_NAME_LABEL || each.matches(&system.labels));
            (is_meant && may_match && !namespaces.matches(&system.labels) && pods.matches(&server.labels))
                .then(|| describe::selector(namespaces))
        })
    })
}

/// What denies a query to the first server, unless one to any server may pass.
fn denial(cluster: &Cluster, source: FlowEndpoint<'_>, servers: &[FlowEndpoint<'_>]) -> Option<Decision> {
    let port = Some((Protocol::Udp, PORT));
    let query = |destination| ResolvedFlow { source, destination, port, sent_by: None, to_itself: false };
    let decide = |server: &_| cluster.evaluate_resolved(&query(*server), false).egress;
    let may_be_dns = |peer: &Peer| matches!(peer, Peer::Block(block) if may_hold_dns(block, servers[0].at));
    let mut rules = cluster.policies.values().flat_map(|policy| policy.rules(Direction::Egress));
    let may_pass = rules.any(|(_, rule)| {
        rule.action == Action::Accept
            && query(servers[0]).has_port_of(rule)
            && rule.peers.iter().any(may_be_dns)
    });
    (!may_pass && !servers.iter().any(|server| decide(server).passes())).then(|| decide(&servers[0]))
}
