//! Resolves the references of Ingresses, gateways, routes and TLS policies.

use policy::{Id, NAMESPACE_NAME_LABEL, Name, Selector};

use super::model::{Edge, Status};
use crate::inventory::{Field, Inventory, Listener, ObjectRef, PortName, Reference, Role, RoutingObject};

type Resolution = (Status, String);

/// Each reference, and each grant that permits one.
pub(super) fn all(inventory: &Inventory) -> Vec<(ObjectRef, ObjectRef, Edge)> {
    let mut edges = Vec::new();
    for (from, object) in &inventory.routing {
        for reference in &object.references {
            let mut to = reference.to.clone();
            if reference.role == Role::Class && to.name.is_empty() {
                let default =
                    inventory.routing.iter().find(|(id, class)| id.kind == to.kind && class.is_default);
                to.name = default.map_or("(default)".into(), |(id, _)| id.name.clone());
            }
            let first = ObjectRef::new("ReferenceGrant", &Id::new(&to.namespace, ""));
            let mut grants =
                inventory.routing.range(&first..).take_while(|(id, _)| id.namespace == first.namespace);
            let grant = grants.find(|(_, grant)| needs_grant(from, reference) && permits(grant, from, &to));
            let (status, cause) = resolve(inventory, (from, object), reference, &to, grant.is_some());
            let r#type = reference.role.into_str();
            let port = reference.port.as_ref().map(PortName::to_string);
            let detail = port.or(reference.section.as_ref().map(Name::to_string));
            let label = detail.map_or(r#type.into(), |detail| format!("{type} {detail}"));
            let mut explanation = vec![format!("{}: {cause}.", status.into_str())];
            if let Some((id, grant)) = grant {
                explanation.push(format!("{id} permits it."));
                let explanation = vec![format!("It lets {from} refer to {to}.")];
                let label = format!("permits {}/{}", from.namespace, from.kind);
                let (field, status) =
                    (Field { path: "spec.to".into(), ..grant.field.clone() }, Some(Status::Resolved));
                let edge = Edge { r#type: "permits", label, status, field, explanation, ..Edge::default() };
                edges.push((id.clone(), to.clone(), edge));
            }
            let (status, field) = (Some(status), reference.field.clone());
            let edge = Edge { r#type, label, status, field, explanation, ..Edge::default() };
            edges.push((from.clone(), to, edge));
        }
    }
    edges
}

/// A Gateway's listeners say which routes may attach, so that takes no grant.
fn needs_grant(from: &ObjectRef, reference: &Reference) -> bool {
    !matches!(reference.role, Role::Class | Role::Parent) && reference.to.namespace != from.namespace
}

fn permits(grant: &RoutingObject, from: &ObjectRef, to: &ObjectRef) -> bool {
    grant.grantees.iter().any(|grantee| grantee.kind == from.kind && grantee.name == from.namespace)
        && grant.granted.iter().any(|each| {
            each.namespace == to.namespace
                && each.kind == to.kind
                && (each.name.is_empty() || each.name == to.name)
        })
}

fn resolve(
    inventory: &Inventory,
    (from, object): (&ObjectRef, &RoutingObject),
    reference: &Reference,
    to: &ObjectRef,
    is_granted: bool,
) -> Resolution {
    let supported: &[&str] = match reference.role {
        Role::Class => &["IngressClass", "GatewayClass"],
        Role::Parent => &["Gateway"],
        Role::Backend | Role::TlsTarget => &["Service"],
        Role::Tls => &["Secret"],
        Role::TlsCa => &["ConfigMap", "Secret"],
    };
    let absent = |kind: &str, otherwise: Resolution| {
        inventory
            .gap(kind, Some(&*to.namespace).filter(|name| !name.is_empty()))
            .map_or(otherwise, |gap| (Status::Unknown, gap.to_string()))
    };
    if !supported.contains(&&*to.kind) {
        return (Status::Unsupported, format!("podfence does not follow this reference to a {}", to.kind));
    }
    if needs_grant(from, reference) && !is_granted {
        let cause = format!("no ReferenceGrant in {} permits it", to.namespace);
        return absent("ReferenceGrant", (Status::NotPermitted, cause));
    }
    let missing = || match inventory.unread.contains(&&*to.kind) {
        true => (Status::Unknown, format!("{}s are not read", to.kind)),
        false => absent(&to.kind, (Status::NotFound, format!("there is no {to}"))),
    };
    let found = || (Status::Resolved, format!("{to} exists"));
    if to.kind == "Service" {
        let Some(service) = inventory.services.get(&to.id()) else { return missing() };
        let has = |wanted: &PortName| {
            service.ports.iter().any(|port| {
                *wanted == PortName::Number(port.number) || *wanted == PortName::Name(port.name.clone())
            })
        };
        return match &reference.port {
            Some(port) if !has(port) && service.external_name.is_none() => {
                (Status::NotFound, format!("{to} has no port {port}"))
            }
            _ => found(),
        };
    }
    match inventory.routing.get(to) {
        None => missing(),
        Some(gateway) if reference.role == Role::Parent => {
            attach(inventory, (from, object), reference, gateway)
        }
        Some(_) => found(),
    }
}

fn attach(
    inventory: &Inventory,
    (from, route): (&ObjectRef, &RoutingObject),
    reference: &Reference,
    gateway: &RoutingObject,
) -> Resolution {
    let is_named = |listener: &&Listener| {
        let number = listener.port.map(PortName::Number);
        reference.section.as_ref().is_none_or(|name| *name == listener.name)
            && (reference.port.is_none() || reference.port == number)
    };
    let listeners = Vec::from_iter(gateway.listeners.iter().filter(is_named));
    let suits = |listener: &&&Listener| {
        let shares_host = |host: &Name| {
            route.hostnames.is_empty()
                || route.hostnames.iter().any(|other| is_under(host, other) || is_under(other, host))
        };
        listener.kinds.contains(&from.kind) && listener.hostname.as_ref().is_none_or(shares_host)
    };
    let namespace = inventory.cluster.namespaces.get(&from.namespace);
    let suitable = listeners.iter().filter(suits);
    let mut selectors = suitable.filter_map(|listener| Some((&listener.name, listener.namespaces.as_ref()?)));
    let by_label =
        |selector: &Selector| selector.requirements().iter().any(|each| each.key != NAMESPACE_NAME_LABEL);
    let gap = inventory.gap("Namespace", None);
    let takes = |selector: &Selector| {
        !(gap.is_some() && by_label(selector))
            && namespace.is_some_and(|namespace| selector.matches(&namespace.labels))
    };
    match (selectors.clone().find(|(_, selector)| takes(selector)), gap) {
        (Some((name, _)), _) => (Status::Resolved, format!("the listener {name} takes it")),
        (_, Some(gap)) if selectors.any(|(_, selector)| by_label(selector)) => {
            (Status::Unknown, gap.to_string())
        }
        _ if listeners.is_empty() => (Status::NotFound, format!("{} has no such listener", reference.to)),
        _ => (Status::NotPermitted, "no listener takes a route of this namespace, kind and host name".into()),
    }
}

fn is_under(host: &str, pattern: &str) -> bool {
    host == pattern || pattern.strip_prefix('*').is_some_and(|suffix| host.ends_with(suffix))
}
