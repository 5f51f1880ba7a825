//! The objects of a cluster, cut down to the fields that a verdict rests on.

use std::{cmp::Ordering, collections::BTreeSet, fmt, net::IpAddr, sync::Arc, time::SystemTime};

use derive_more::AsRef;
use ipnet::IpNet;
use smallvec::SmallVec;

use crate::{Id, Kind, Labels, Name, NamedPort, Policy};

/// The phases in which a pod can hold an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Unknown,
    /// No object stands behind the pod: see [`Pod::is_orphan`].
    Orphaned,
}

/// A pod that is not `hostNetwork`, has not finished, and has a node or an address. Any other
/// pod is absent from the model. Until it has an address, no verdict depends on it.
///
/// Every node holds one for each pod of the cluster, so each byte here counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, AsRef)]
pub struct Pod {
    #[as_ref]
    pub id: Id,
    pub node: Name,
    /// What controls it, such as `Deployment/web`, or else empty. No verdict rests on it.
    pub workload: Name,
    pub labels: Labels,
    pub phase: Phase,
    /// Sorted and distinct.
    pub addresses: SmallVec<[IpAddr; 2]>,
    /// Sorted and distinct. Two containers may give one name different numbers.
    pub ports: Arc<Vec<(NamedPort, u16)>>,
    pub precedence: Precedence,
}

/// What decides between pods that show the same address. The fields compare in order, and
/// the greater value wins.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence {
    /// When the container runtime recorded the address, if it did. Only local pods pay for the time.
    pub recorded: Option<Box<SystemTime>>,
    pub not_terminating: bool,
    /// When `PodReadyToStartContainers` last changed, in Unix seconds, or else 0.
    pub sandbox_changed: u32,
    pub started: u32,
    /// As kubelet knows it. For a static pod that is not its mirror's.
    pub uid: Uid,
}

/// A UID. Those that Kubernetes makes are 32 hexadecimal digits, and take no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Uid {
    #[default]
    None,
    Digits([u8; 16]),
    Text(Name),
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        let mut digits = text.chars().filter(|c| *c != '-').map(|c| c.to_digit(16));
        let number = (0..32).try_fold(0, |number: u128, _| Some(number << 4 | u128::from(digits.next()??)));
        match number.filter(|_| digits.next().is_none()) {
            Some(number) => Self::Digits(number.to_be_bytes()),
            None if text.is_empty() => Self::None,
            None => Self::Text(text.into()),
        }
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => Ok(()),
            Self::Text(text) => f.write_str(text),
            Self::Digits(bytes) => bytes.iter().enumerate().try_for_each(|(index, byte)| {
                write!(f, "{}{byte:02x}", if [4, 6, 8, 10].contains(&index) { "-" } else { "" })
            }),
        }
    }
}

impl Pod {
    /// Whether this is a live sandbox whose pod the API does not show: not yet, or force-deleted. A pod
    /// with more labels or named ports than the agent keeps counts as one too.
    /// It is closed wherever a policy could select it, and is a peer only of the Deny rules that could.
    pub fn is_orphan(&self) -> bool {
        self.phase == Phase::Orphaned
    }

    /// Orders two claims to one address. The greater holds it.
    pub fn cmp_claim(&self, other: &Self) -> Ordering {
        (&self.precedence, &self.id).cmp(&(&other.precedence, &other.id))
    }

    /// The numbers that this pod gives to a port name.
    pub fn resolve<'a>(&'a self, port: &'a NamedPort) -> impl Iterator<Item = u16> + 'a {
        self.ports.iter().filter(move |(name, _)| name == port).map(|(_, number)| *number)
    }
}

/// What the container runtime has recorded of a live sandbox on this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sandbox {
    pub pod: Id,
    /// Empty if the runtime gives none.
    pub uid: Name,
    pub addresses: Vec<IpAddr>,
    pub recorded: SystemTime,
    /// The names of its links on the node. The record is stale once one of them is gone.
    pub links: Vec<String>,
    /// That of the pod's end.
    pub mac: Option<[u8; 6]>,
}

#[derive(Clone, Debug, PartialEq, Eq, AsRef)]
pub struct Namespace {
    #[as_ref]
    pub id: Id,
    /// Always includes the name label: see [`Labels::of_namespace`].
    pub labels: Labels,
}

#[derive(Clone, Debug, PartialEq, Eq, AsRef)]
pub struct Node {
    #[as_ref]
    pub id: Id,
    pub uid: Name,
    pub labels: Labels,
    pub pod_ranges: Vec<IpNet>,
    /// Those that kubelet was given, or else those of the status.
    pub addresses: BTreeSet<IpAddr>,
    /// Those of the status, which are what a `nodes` peer matches.
    pub status_addresses: BTreeSet<IpAddr>,
    /// What was not understood, and so was left out.
    pub fault: Option<String>,
}

/// The new state of one object. `None` means that it has left the model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Namespace(Name, Option<Arc<Namespace>>),
    Node(Name, Option<Arc<Node>>),
    Pod(Id, Option<Arc<Pod>>),
    Policy(Id, Option<Arc<Policy>>),
}

impl Event {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Namespace(..) => Kind::Namespace,
            Self::Node(..) => Kind::Node,
            Self::Pod(..) => Kind::Pod,
            Self::Policy(id, _) if id.is_cluster_scoped() => Kind::ClusterNetworkPolicy,
            Self::Policy(..) => Kind::NetworkPolicy,
        }
    }
}
