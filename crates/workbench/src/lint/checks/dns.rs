//! Finds egress rules that leave a pod without DNS.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use loader::implied_namespace;
use policy::{
    Action, Block, Cluster, Direction, Id, NAMESPACE_NAME_LABEL, Name, Operator, Peer, Pod, PodSelector,
    Policy, Protocol, Rule, Tier,
};

use crate::{
    citation::object_of,
    cluster_names::SYSTEM,
    describe,
    dns::{Doubt, PORT, Servers, Terms, is_server, usual_server, with_system},
    endpoints::Member,
    inventory::{Field, Instance, ObjectRef, Workload, new_pod},
    lint::{catalogue::Lint, linter::Linter},
    ports::Ports,
};

/// A pod that has just the labels which a policy asks for.
fn subject_of(policy: &Policy) -> Workload {
    let labels =
        policy.subject.pods.requirements().iter().filter_map(|requirement| match &requirement.operator {
            Operator::In(values) => Some((requirement.key.clone(), values.first()?.clone())),
            Operator::Exists => Some((requirement.key.clone(), Name::new())),
            Operator::NotIn(_) | Operator::DoesNotExist => None,
        });
    let pod = new_pod(Id::new(&policy.id.namespace, ""), BTreeMap::from_iter(labels).into(), Vec::new());
    let id = ObjectRef::new("Pod", &pod.id);
    let instance = Instance { pod, ..Instance::default() };
    Workload { id, field: Field::default(), pods: vec![instance] }
}

/// Where the input has no DNS pod, or no pod beside a policy, the usual one is assumed.
pub fn dns_blocked(linter: &mut Linter<'_>) {
    let Linter { inventory, classes, matrix, pods, .. } = *linter;
    let (servers, cluster, usual) = (Servers::new(classes), with_system(classes.cluster), usual_server());
    let is_wanted = |object: &ObjectRef| !linter.is_ignored(Lint::DNS_BLOCKED, object);
    let clients =
        pods.all().iter().filter(|each| !each.instance.host_network && !is_server(&each.instance.pod));
    let clients = clients.unique_by(|each| each.class).map(|each| {
        let policies = matrix.policies_of(each.class, Direction::Egress).map(|compiled| compiled.policy);
        let names = classes[each.class].workloads.iter().map(|workload| &inventory.workloads[*workload].id);
        let names = names.filter(|id| is_wanted(id)).map(ToString::to_string);
        let member =
            Member { workload: each.workload, instance: each.instance, class: each.class, alone: false };
        (member, Vec::from_iter(policies), Vec::from_iter(names))
    });
    let without_pods = cluster.policies.values().filter(|policy| {
        policy.tier == Tier::Namespace && inventory.workloads_in(&policy.id.namespace).is_empty()
    });
    let assumed = Vec::from_iter(without_pods.map(|policy| (subject_of(policy), policy)));
    let assumed = assumed.iter().map(|(workload, policy)| {
        // It is in no class, and a lookup asks for none.
        let member = Member { workload, instance: &workload.pods[0], class: 0, alone: false };
        let policies = cluster.policies_of(&member.instance.pod, Direction::Egress, false);
        (member, policies, vec![describe::pods(&policy.subject)])
    });

    let mut blocked = BTreeMap::<_, BTreeSet<String>>::new();
    // The evaluator scans every policy that it has, so it is given only the client's.
    let mut reduced = Cluster { policies: BTreeMap::new(), ..Cluster::clone(&cluster) };
    for (member, policies, names) in clients.chain(assumed) {
        let isolating = policies.iter().filter(|policy| policy.tier == Tier::Namespace);
        if names.is_empty() || !isolating.map(|policy| object_of(policy)).all(|object| is_wanted(&object)) {
            continue;
        }
        let shared = policies.iter().map(|policy| (policy.id.clone(), cluster.policies[&policy.id].clone()));
        reduced.policies = shared.collect();
        let terms =
            Terms { cluster: &reduced, agent: &inventory.agent, with_audited: false, needs_trust: false };
        let Some(lookup) = servers.look_up(member, terms) else { continue };
        let Some((Direction::Egress, Some(at))) = lookup.denial(inventory) else { continue };
        if matches!(lookup.doubt, Some(Doubt::NoAddress)) && has_range(linter, &policies, &usual) {
            continue;
        }
        let needed = needed_labels(&policies, &usual).filter(|_| !linter.knows_labels(SYSTEM));
        let unknown = linter.unread_policy(&[&member.workload.id.namespace]);
        blocked.entry((at, needed, unknown)).or_default().extend(names);
    }
    for ((at, needed, unknown), names) in blocked {
        let unless =
            needed.as_ref().map(|labels| format!(", unless {SYSTEM} has {labels}")).unwrap_or_default();
        let message =
            format!("UDP/53 to the cluster's DNS is denied for {}{unless}", describe::first_few(names));
        linter.report_unless(unknown, Lint::DNS_BLOCKED.note_if(needed.is_some()), at, message);
    }
}

fn accepting<'a>(policies: &[&'a Policy]) -> impl Iterator<Item = &'a Rule> {
    let rules = policies.iter().flat_map(|policy| policy.rules.egress.iter().flatten());
    rules.filter(|rule| rule.action == Action::Accept)
}

fn names_port(rule: &Rule, server: &Pod) -> bool {
    rule.ports.iter().any(|port| Ports::of(port, Some(server)).contains(Some((Protocol::Udp, PORT))))
}

/// A server whose address is not known may be in any range, unless that is one address, as a Service's is, or
/// has holes, as "the internet" has.
fn has_range(linter: &Linter<'_>, policies: &[&Policy], server: &Pod) -> bool {
    let is_range =
        |block: &Block| block.cidr.prefix_len() < block.cidr.max_prefix_len() && block.except.is_empty();
    let rules = accepting(policies).filter(|rule| rule.ports.is_empty() || names_port(rule, server));
    rules
        .flat_map(Rule::blocks)
        .any(|block| is_range(block) && linter.classes.addressing.anywhere().straddles(block))
}

/// What a rule that is meant for DNS asks of the labels of its namespace, beside the name.
fn needed_labels(policies: &[&Policy], server: &Pod) -> Option<String> {
    let system = implied_namespace(&SYSTEM.into());
    accepting(policies).find_map(|rule| {
        let has_port = names_port(rule, server);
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
