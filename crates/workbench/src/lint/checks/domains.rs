//! Lints of domain rules that can open nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use policy::{Cluster, Direction, Peer};

use crate::{
    citation::Citation,
    cluster_names::{CLUSTER_DOMAIN, SYSTEM, is_internal, service_of},
    describe,
    dns::{Servers, Terms, with_system},
    endpoints::Member,
    inventory::ObjectRef,
    lint::{catalogue::Lint, linter::Linter},
};

/// It runs after `dns_blocked`, to say where that has the same cause.
pub fn domain_without_dns(linter: &mut Linter<'_>) {
    let Linter { inventory, classes, matrix, .. } = *linter;
    let mut rules = linter.rules();
    rules.retain(|rule| rule.entry.rule.peers.iter().any(|peer| matches!(peer, Peer::Domain(_))));
    let subjects = BTreeSet::from_iter(rules.iter().flat_map(|rule| &matrix.sets[rule.compiled.subject]));
    let denials = denials(linter, &subjects);
    let reported = linter.findings.iter().filter(|finding| finding.lint == Lint::DNS_BLOCKED);
    let reported = BTreeSet::from_iter(reported.map(|finding| finding.at.clone()));
    for rule in rules {
        let mut blocked = BTreeMap::<_, BTreeSet<&ObjectRef>>::new();
        for class in &matrix.sets[rule.compiled.subject] {
            if let Some(denial) = denials.get(class) {
                let workloads = classes[*class].workloads.iter().map(|index| &inventory.workloads[*index].id);
                blocked.entry(denial).or_default().extend(workloads);
            }
        }
        for ((direction, by), workloads) in blocked {
            let system = SYSTEM.into();
            let namespaces = workloads.iter().map(|id| &id.namespace).chain([&system]);
            let unknown = linter.unread_policy(&Vec::from_iter(namespaces));
            let workloads = describe::first_few(workloads);
            let cause = match direction {
                Direction::Egress if reported.contains(by) => format!("see dns-blocked at {by}"),
                Direction::Egress => format!("{by} denies UDP/53 to the DNS pods that the agent trusts"),
                Direction::Ingress => format!("{by} denies UDP/53 at the DNS pods"),
            };
            let message = format!("its names open nothing for {workloads}, for want of DNS: {cause}");
            linter.report_unless(unknown, Lint::DOMAIN_WITHOUT_DNS, rule.source.rule(), message);
        }
    }
}

/// For each of some classes that is sure to be without DNS, the end that denies it and the place.
fn denials(linter: &Linter<'_>, wanted: &BTreeSet<&usize>) -> HashMap<usize, (Direction, Citation)> {
    let Linter { inventory, classes, matrix, .. } = *linter;
    let (servers, cluster) = (Servers::new(classes), with_system(classes.cluster));
    let of_servers = servers.ingress_policies(&cluster);
    // The evaluator scans every policy that it has, so it is given only those of the two ends.
    let mut reduced = Cluster { policies: BTreeMap::new(), ..Cluster::clone(&cluster) };
    let mut denials = HashMap::new();
    for (workload, own) in inventory.workloads.iter().zip(&classes.by_workload) {
        for (instance, by_family) in workload.pods.iter().zip(&own.pods) {
            let Some(&class) = by_family.iter().flatten().find(|class| wanted.contains(class)) else {
                continue;
            };
            denials.entry(class).or_insert_with(|| {
                let own = matrix.policies_of(class, Direction::Egress).map(|compiled| compiled.policy);
                let ids = own.chain(of_servers.iter().copied()).map(|policy| &policy.id);
                reduced.policies = ids.map(|id| (id.clone(), cluster.policies[id].clone())).collect();
                let member = Member { workload, instance, class, alone: false };
                let terms = Terms {
                    cluster: &reduced,
                    agent: &linter.inventory.agent,
                    with_audited: false,
                    needs_trust: true,
                };
                let lookup = servers.look_up(member, terms).filter(|lookup| lookup.doubt.is_none())?;
                lookup.denial(inventory).and_then(|(direction, by)| Some((direction, by?)))
            });
        }
    }
    denials.into_iter().filter_map(|(class, denial)| Some((class, denial?))).collect()
}

pub fn service_domain(linter: &mut Linter<'_>) {
    let inventory = linter.inventory;
    for rule in linter.rules() {
        for (index, peer) in rule.entry.rule.peers.iter().enumerate() {
            let Peer::Domain(pattern) = peer else { continue };
            let name = pattern.as_str();
            // The answer for such a Service has the address that the packets go to.
            let is_direct = service_of(inventory, name)
                .and_then(|id| inventory.services.get(&id))
                .is_some_and(|service| service.headless || service.external_name.is_some());
            let message = match name.strip_suffix(CLUSTER_DOMAIN) {
                None if is_internal(name) => {
                    format!("{name} is short for a Service's name, and is never answered as that")
                }
                Some(rest) if !is_direct && (rest.ends_with(".svc") || rest == "*") => {
                    format!("{name} leads to a Service's address, but policy sees that of the backend")
                }
                _ => continue,
            };
            linter.report(Lint::SERVICE_DOMAIN, rule.source.peer(Some(index)), message);
        }
    }
}
