//! The references of Ingresses and of the Gateway API.

use k8s::{fault::decode, objects::LabelSelector};
use loader::{
    ObjectRef,
    kinds::{GATEWAY_GROUP, KINDS},
    yaml::Tree,
};
use policy::{Name, Selector};

use super::{
    extractor::Extractor,
    model::{Listener, Reference, Role, RoutingObject},
    services::port_name,
};

const CLASS_ANNOTATION: &str = "metadata.annotations[kubernetes.io/ingress.class]";

/// Where each kind has references, and the group and kind that they mean unless they say otherwise.
fn references_of(kind: &str) -> &'static [(&'static str, Role, &'static str, &'static str)] {
    match kind {
        "Ingress" => &[
            ("spec.ingressClassName", Role::Class, "", "IngressClass"),
            ("spec.tls[].secretName", Role::Tls, "", "Secret"),
            ("spec.defaultBackend.service", Role::Backend, "", "Service"),
            ("spec.defaultBackend.resource", Role::Backend, "", ""),
            ("spec.rules[].http.paths[].backend.service", Role::Backend, "", "Service"),
            ("spec.rules[].http.paths[].backend.resource", Role::Backend, "", ""),
        ],
        "Gateway" => &[
            ("spec.gatewayClassName", Role::Class, GATEWAY_GROUP, "GatewayClass"),
            ("spec.listeners[].tls.certificateRefs[]", Role::Tls, "", "Secret"),
        ],
        "HTTPRoute" | "GRPCRoute" => &[
            ("spec.parentRefs[]", Role::Parent, GATEWAY_GROUP, "Gateway"),
            ("spec.rules[].backendRefs[]", Role::Backend, "", "Service"),
            ("spec.rules[].filters[].requestMirror.backendRef", Role::Backend, "", "Service"),
            ("spec.rules[].backendRefs[].filters[].requestMirror.backendRef", Role::Backend, "", "Service"),
        ],
        "BackendTLSPolicy" => &[
            ("spec.targetRefs[]", Role::TlsTarget, "", "Service"),
            ("spec.validation.caCertificateRefs[]", Role::TlsCa, "", "ConfigMap"),
        ],
        _ => &[],
    }
}

impl Extractor<'_> {
    pub(super) fn routing_object(&mut self) -> RoutingObject {
        let (tree, spec) = (self.tree, &self.tree["spec"]);
        let annotations = &tree["metadata"]["annotations"];
        let mut references = Vec::new();
        for &(pattern, role, group, kind) in references_of(&self.id.kind) {
            for (path, written) in tree.find(pattern) {
                references.push(self.reference(path, written, role, group, kind));
            }
        }
        if self.id.kind == "Ingress" && spec["ingressClassName"].is_null() {
            let old = &annotations["kubernetes.io/ingress.class"];
            let path = if old.is_null() { "spec.ingressClassName" } else { CLASS_ANNOTATION };
            references.insert(0, self.reference(path.into(), old, Role::Class, "", "IngressClass"));
        }
        let granted = |key, name_key| {
            let entries = spec[key].items().iter().filter(|_| self.id.kind == "ReferenceGrant");
            Vec::from_iter(entries.map(|entry| ObjectRef {
                namespace: self.id.namespace.clone(),
                kind: qualified(entry, "", ""),
                name: entry[name_key].name().unwrap_or_default(),
            }))
        };
        let (grantees, granted) = (granted("from", "namespace"), granted("to", "name"));
        RoutingObject {
            references,
            hostnames: spec["hostnames"].items().iter().filter_map(Tree::name).collect(),
            listeners: spec["listeners"].items().iter().map(|listener| self.listener(listener)).collect(),
            grantees,
            granted,
            is_default: annotations["ingressclass.kubernetes.io/is-default-class"].is_true(),
            ..RoutingObject::default()
        }
    }

    /// `written` is a name, or an object that has one.
    fn reference(&self, path: String, written: &Tree<'_>, role: Role, group: &str, kind: &str) -> Reference {
        let namespace = match role {
            Role::Class => Name::new(),
            _ => written["namespace"].name().unwrap_or_else(|| self.id.namespace.clone()),
        };
        let (port, section) = (&written["port"], &written["sectionName"]);
        let name = written.name().or_else(|| written["name"].name()).unwrap_or_default();
        let port = [port, &port["number"], &port["name"]].into_iter().find_map(port_name);
        Reference {
            role,
            to: ObjectRef { namespace, kind: qualified(written, group, kind), name },
            port: if role == Role::TlsTarget { port_name(section) } else { port },
            section: section.name(),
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
        let (name, hostname) = (listener["name"].name().unwrap_or_default(), listener["hostname"].name());
        Listener { name, port: self.port(&listener["port"]), hostname, namespaces, kinds }
    }
}

/// A known kind of another group, such as Istio's Gateway, must not pass for the known one.
fn qualified(written: &Tree<'_>, group: &str, kind: &str) -> Name {
    let kind = written["kind"].text().unwrap_or(kind);
    let given = written["group"].text().or(written["apiGroup"].text());
    let Some(group) = given.or((!written["kind"].is_null()).then_some(group)) else { return kind.into() };
    let home = KINDS.iter().find(|known| known.kind == kind).map_or("", |known| known.group());
    if group == home {
        kind.into()
    } else {
        format!("{kind}.{}", if group.is_empty() { "core" } else { group }).into()
    }
}
