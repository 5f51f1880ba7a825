//! Finds webhooks, APIServices, Ingresses and routes whose callers the backend's ingress keeps out.
//!
//! The input seldom says who calls, so these fire only if no rule admits anyone who could.

use std::collections::{HashMap, HashSet};

use loader::implied_namespace;
use policy::{Action, Direction, Id, Peer, PodSelector, Protocol};

use crate::{
    citation::{Citation, object_of},
    cluster_names::SYSTEM,
    inventory::{ObjectRef, PortName, Role, Webhook},
    lint::{catalogue::Lint, linter::Linter},
};

/// A port of a Service that admits no address, at any backend.
struct Closed<'a> {
    /// The pods that it does admit.
    admitted: Vec<&'a PodSelector>,
    /// A backend, its port, and a policy that isolates it.
    cause: String,
    /// The input has the Service twice, so the caller and the policy may be of different projects.
    is_doubtful: bool,
}

fn closed<'a>(linter: &Linter<'a>, id: &Id, wanted: Option<&PortName>) -> Option<Closed<'a>> {
    let (matrix, service) = (linter.matrix, linter.inventory.services.get(id)?);
    let is_ignored = |object: &ObjectRef| linter.is_ignored(Lint::UNREACHABLE_BACKEND, object);
    let port =
        service.ports.iter().filter(|port| port.protocol == Protocol::Tcp).find(|port| match wanted {
            Some(PortName::Number(number)) => port.number == *number,
            Some(PortName::Name(name)) => port.name == *name,
            None => service.ports.len() == 1,
        })?;
    let (mut admitted, mut cause) = (Vec::new(), None);
    for member in linter.pods.backends(id, service) {
        let Some(target) = port.target_on(&member.instance.pod) else { continue };
        let (tiers, is_isolated) = matrix.tiers(member.class, Direction::Ingress);
        let mut policies = matrix.policies_of(member.class, Direction::Ingress).map(|each| each.policy);
        let isolating = policies.find(|policy| is_isolated && !policy.id.is_cluster_scoped())?;
        if is_ignored(&member.workload.id) || is_ignored(&object_of(isolating)) {
            return None;
        }
        let entries = tiers.into_iter().flatten().filter(|entry| entry.rule.action == Action::Accept);
        for entry in entries
            .filter(|entry| entry.ports(Some(&member.instance.pod)).contains(Some((Protocol::Tcp, target))))
        {
            if entry.rule.peers.is_empty() || !entry.addresses.ranges().is_empty() {
                return None;
            }
            admitted.extend(
                entry
                    .rule
                    .peers
                    .iter()
                    .filter_map(|peer| if let Peer::Pods(pods) = peer { Some(pods) } else { None }),
            );
        }
        cause.get_or_insert_with(|| {
            format!("{} on TCP/{target}, which NetworkPolicy {} isolates", member.workload.id, isolating.id)
        });
    }
    let object = ObjectRef::new("Service", id);
    let is_doubtful =
        linter.inventory.details.objects.get(&object).is_some_and(|written| written.is_repeated);
    Some(Closed { admitted, cause: cause?, is_doubtful }).filter(|_| !is_ignored(&object))
}

pub fn unreachable_webhook(linter: &mut Linter<'_>) {
    let (system, mut known) = (implied_namespace(&SYSTEM.into()), HashMap::new());
    let system = linter.inventory.cluster.namespaces.get(SYSTEM).unwrap_or(&system);
    for (object, written) in &linter.inventory.details.objects {
        let mut reported = HashSet::new();
        for Webhook { field, service, port, fails_closed } in &written.webhooks {
            let found = known
                .entry((service, port))
                .or_insert_with(|| closed(linter, service, Some(&PortName::Number(*port))));
            let Some(Closed { admitted, cause, is_doubtful }) = found else { continue };
            if !reported.insert((service, port, fails_closed)) {
                continue;
            }
            // Some control planes call through a proxy that is a pod there.
            let may_be_proxied = admitted.iter().any(|pods| pods.namespaces.matches(&system.labels));
            let effect = match &*object.kind {
                "APIService" => "the Service, so its API is unavailable",
                "CustomResourceDefinition" => "the webhook, so it cannot convert objects between versions",
                _ if *fails_closed => "the webhook, so the requests that it matches are refused",
                _ => "the webhook, so it is skipped",
            };
            let message =
                format!("an API server on another node cannot call {effect}: no address may reach {cause}");
            linter.report_unless(
                linter.unread_policy(&[&service.namespace]),
                Lint::UNREACHABLE_BACKEND.note_if(may_be_proxied || *is_doubtful),
                Citation::of(object, field),
                message,
            );
        }
    }
}

/// Whether the pods that a backend admits could be those of an Ingress controller or a gateway.
fn may_be_proxy(linter: &Linter<'_>, pods: &PodSelector, namespace: &str, has_local_gateway: bool) -> bool {
    if pods.namespaces.named_namespace().is_none_or(|name| name != namespace) {
        return true;
    }
    let mut known = linter.pods.matching(pods).peekable();
    let has_unknown = has_local_gateway || linter.inventory.details.installer_in(namespace).is_some();
    known.peek().is_none()
        || has_unknown && pods.pods.requirements().is_empty()
        || known.any(|member| member.instance.host_network || !linter.pods.published(member.class).is_empty())
}

pub fn unreachable_route(linter: &mut Linter<'_>) {
    let (mut known, mut proxies) = (HashMap::new(), HashMap::new());
    for (object, route) in &linter.inventory.routing {
        let parents = || route.references.iter().filter(|reference| reference.role == Role::Parent);
        // In a mesh a route's parent is a Service, and its callers are any pods.
        if parents().any(|parent| parent.to.kind != "Gateway") {
            continue;
        }
        let (gateways, mut reported) =
            (Vec::from_iter(parents().map(|parent| &parent.to.namespace)), HashSet::new());
        for backend in
            route.references.iter().filter(|each| each.role == Role::Backend && each.to.kind == "Service")
        {
            let (id, port) = (backend.to.id(), backend.port.as_ref());
            let key = (&backend.to, port.map(PortName::to_string), gateways.contains(&&id.namespace));
            let found = known.entry(key.clone()).or_insert_with(|| {
                closed(linter, &id, port).filter(|found| {
                    !found.admitted.iter().any(|pods| {
                        let judge = || may_be_proxy(linter, pods, &id.namespace, key.2);
                        *proxies.entry((*pods, &backend.to.namespace, key.2)).or_insert_with(judge)
                    })
                })
            });
            if let Some(Closed { cause, is_doubtful, .. }) = found
                && reported.insert(key)
            {
                let message = format!(
                    "its controller cannot reach the Service {id}: nothing outside {} may reach {cause}",
                    id.namespace
                );
                linter.report_unless(
                    linter.unread_policy(&[&id.namespace]),
                    Lint::UNREACHABLE_BACKEND.note_if(*is_doubtful),
                    Citation::of(object, &backend.field),
                    message,
                );
            }
        }
    }
}
