//! The references of Ingresses and of the Gateway API.

use policy::{
    Name, Selector,
    inventory::{Entrance, Listener, Object, Reference, Role},
};

use crate::yaml::Tree;

use super::{KINDS, Reading, kinds::GATEWAY_GROUP, name_in, services::port_name};
use k8s::{fault::decode, objects::LabelSelector};

/// Where each kind has references, and the group and kind that they mean unless they say otherwise.
fn references_of(kind: &str) -> &'static [(&'static str, Role, &'static str, &'static str)] {
    match kind {
        "Ingress" => &[
            ("spec.ingressClassName", Role::Class, "", "IngressClass"),
            ("spec.tls[].secretName", Role::Certificate, "", "Secret"),
            ("spec.defaultBackend.service", Role::Backend, "", "Service"),
            ("spec.defaultBackend.resource", Role::Backend, "", ""),
            ("spec.rules[].http.paths[].backend.service", Role::Backend, "", "Service"),
            ("spec.rules[].http.paths[].backend.resource", Role::Backend, "", ""),
        ],
        "Gateway" => &[
            ("spec.gatewayClassName", Role::Class, GATEWAY_GROUP, "GatewayClass"),
            ("spec.listeners[].tls.certificateRefs[]", Role::Certificate, "", "Secret"),
        ],
        "HTTPRoute" | "GRPCRoute" => &[
            ("spec.parentRefs[]", Role::Parent, GATEWAY_GROUP, "Gateway"),
            ("spec.rules[].backendRefs[]", Role::Backend, "", "Service"),
            ("spec.rules[].filters[].requestMirror.backendRef", Role::Backend, "", "Service"),
            ("spec.rules[].backendRefs[].filters[].requestMirror.backendRef", Role::Backend, "", "Service"),
        ],
        "BackendTLSPolicy" => &[
            ("spec.targetRefs[]", Role::Target, "", "Service"),
            ("spec.validation.caCertificateRefs[]", Role::Authority, "", "ConfigMap"),
        ],
        _ => &[],
    }
}

impl Reading<'_> {
    pub(super) fn entrance(&mut self) -> Entrance {
        let (tree, spec) = (self.found.tree, &self.found.tree["spec"]);
        let annotations = &tree["metadata"]["annotations"];
        let mut references = Vec::new();
        for &(pattern, role, group, kind) in references_of(&self.id.kind) {
            references.extend(
                tree.find(pattern)
                    .into_iter()
                    .map(|(path, written)| self.reference(path, written, role, group, kind)),
            );
        }
        if self.id.kind == "Ingress" && spec["ingressClassName"].is_null() {
            let old = &annotations["kubernetes.io/ingress.class"];
            let path = if old.is_null() {
                "spec.ingressClassName"
            } else {
                "metadata.annotations[kubernetes.io/ingress.class]"
            };
            references.insert(0, self.reference(path.into(), old, Role::Class, "", "IngressClass"));
        }
        let granted = |key, name_key| {
            let entries = spec[key].items().iter().filter(|_| self.id.kind == "ReferenceGrant");
            Vec::from_iter(entries.map(|entry| Object {
                namespace: self.id.namespace.clone(),
                kind: qualified(entry, "", ""),
                name: name_in(&entry[name_key]).unwrap_or_default(),
            }))
        };
        let (grantees, granted) = (granted("from", "namespace"), granted("to", "name"));
        Entrance {
            references,
            hostnames: spec["hostnames"].items().iter().filter_map(name_in).collect(),
            listeners: spec["listeners"].items().iter().map(|listener| self.listener(listener)).collect(),
            grantees,
            granted,
            is_default: annotations["ingressclass.kubernetes.io/is-default-class"].is_true(),
            ..Entrance::default()
        }
    }

    /// `written` is a name, or an object that has one.
    fn reference(&self, path: String, written: &Tree<'_>, role: Role, group: &str, kind: &str) -> Reference {
        let namespace = match role {
            Role::Class => Name::new(),
            _ => name_in(&written["namespace"]).unwrap_or_else(|| self.id.namespace.clone()),
        };
        let (port, section) = (&written["port"], &written["sectionName"]);
        let name = name_in(written).or_else(|| name_in(&written["name"])).unwrap_or_default();
        let port = [port, &port["number"], &port["name"]].into_iter().find_map(port_name);
        Reference {
            role,
            to: Object { namespace, kind: qualified(written, group, kind), name },
            port: if role == Role::Target { port_name(section) } else { port },
            section: name_in(section),
            field: self.field(path, written),
        }
    }

    fn listener(&mut self, listener: &Tree<'_>) -> Listener {
        let (routes, from) = (&listener["allowedRoutes"], &listener["allowedRoutes"]["namespaces"]);
        let namespaces = match from["from"].text() {
            None | Some("Same") => Some(Selector::namespace(self.id.namespace.clone())),
            Some("All") => Some(Selector::default()),
            Some("Selector") => {
                let written = decode::<LabelSelector>(&from["selector"].to_value());
                let selector = written.and_then(|selector| selector.convert("selector"));
                selector.map_err(|fault| self.warn(from, &format!("a listener takes no route: {fault}"))).ok()
            }
            Some(_) => None,
        };
        let kinds = match (routes["kinds"].items(), listener["protocol"].text()) {
            (_, Some("TCP" | "TLS" | "UDP")) => Vec::new(),
            ([], _) => vec!["HTTPRoute".into(), "GRPCRoute".into()],
            (kinds, _) => kinds.iter().map(|entry| qualified(entry, GATEWAY_GROUP, "")).collect(),
        };
        let (name, hostname) =
            (name_in(&listener["name"]).unwrap_or_default(), name_in(&listener["hostname"]));
        Listener { name, port: self.port(&listener["port"]), hostname, namespaces, kinds }
    }
}

/// A known kind of another group, such as Istio's Gateway, must not pass for the known one.
fn qualified(written: &Tree<'_>, group: &str, kind: &str) -> Name {
    let kind = written["kind"].text().unwrap_or(kind);
    let Some(group) = written["group"]
        .text()
        .or(written["apiGroup"].text())
        .or((!written["kind"].is_null()).then_some(group))
    else {
        return kind.into();
    };
    let home = KINDS.iter().find(|known| known.kind == kind).map_or("", |known| known.group());
    if group == home {
        kind.into()
    } else {
        format!("{kind}.{}", if group.is_empty() { "core" } else { group }).into()
    }
}
