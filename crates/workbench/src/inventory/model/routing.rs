//! Ingresses, gateways and routes.

use loader::ObjectRef;
use policy::{Name, Selector};

use super::{Field, PortName};

#[derive(Clone, Debug, Default)]
pub struct RoutingObject {
    pub field: Field,
    pub references: Vec<Reference>,
    /// A route's.
    pub hostnames: Vec<Name>,
    /// A Gateway's.
    pub listeners: Vec<Listener>,
    /// A ReferenceGrant's: the kinds that may refer, each with its namespace as the name,
    pub grantees: Vec<ObjectRef>,
    /// and what they may refer to. An empty name is any.
    pub granted: Vec<ObjectRef>,
    /// An IngressClass that serves the Ingresses that name none.
    pub is_default: bool,
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub role: Role,
    /// A kind of a group that is not known is `Kind.group`. An empty name is the default class.
    pub to: ObjectRef,
    /// A Service's port, or a Gateway's.
    pub port: Option<PortName>,
    /// A Gateway's listener.
    pub section: Option<Name>,
    pub field: Field,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Role {
    Class,
    Parent,
    Backend,
    Tls,
    /// The Service of a BackendTLSPolicy.
    TlsTarget,
    /// Its certificate authority.
    TlsCa,
}

#[derive(Clone, Debug)]
pub struct Listener {
    pub name: Name,
    pub port: Option<u16>,
    pub hostname: Option<Name>,
    /// The routes that may attach. `None` is those of no namespace.
    pub namespaces: Option<Selector>,
    pub kinds: Vec<Name>,
}
