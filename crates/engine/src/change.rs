//! What the engine tells the compiler.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use policy::{Direction, Id, PerDirection, Policy};

use crate::{Dns, Group, GroupId, Member, Term};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// A group is in use, and has these members and no others.
    GroupAdded(GroupId, Arc<Group>, Vec<Member>),
    GroupRemoved(GroupId),
    Joined(GroupId, Member),
    Left(GroupId, Member),
    /// The terms of a profile in order, or `None` when no pod has it any more.
    Profile(Arc<Profile>, Option<Arc<[Term]>>),
    /// A profile is about to have these terms. This many more of their rules may be written now, where nothing
    /// leads to them.
    Prepared(Arc<Profile>, Arc<[Term]>, usize),
    /// The state of a local address, or `None` when no local pod holds it any more.
    Endpoint(IpAddr, Option<Endpoint>),
    /// Whether there is any policy, for whichever node.
    AnyPolicy(bool),
    /// The addresses that the cluster knows this node by.
    NodeAddresses(Vec<IpAddr>),
    PodRanges(PodRanges),
    Dns(Dns),
}

/// Where this node's pods have their addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodRanges {
    pub ranges: Vec<IpNet>,
    /// Whether other nodes' pods are in them too, so that an address with no endpoint need not be unclaimed.
    pub are_shared: bool,
}

/// What applies to a local address, in each direction in which something can deny.
pub type Endpoint = PerDirection<Option<Arc<Tiers>>>;

/// The profiles of the NetworkPolicies that isolate a pod.
pub(crate) type Isolating = PerDirection<Option<Arc<Profile>>>;

/// The profiles that apply to a pod in one direction, in order. Pods share equal tiers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tiers {
    pub admin: Vec<Arc<Profile>>,
    pub isolating: Option<Arc<Profile>>,
    /// Empty if the pod is isolated, since NetworkPolicy always decides.
    pub baseline: Vec<Arc<Profile>>,
}

impl Tiers {
    pub fn profiles(&self) -> impl Iterator<Item = &Arc<Profile>> {
        self.admin.iter().chain(&self.isolating).chain(&self.baseline)
    }
}

/// Policies whose rules are kept together: all the NetworkPolicies that isolate a pod in one
/// direction, sorted, or a single ClusterNetworkPolicy.
///
/// A pod that is closed because too little is known of it, or until its rules are written, has the profile of no policies, which allows nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Profile {
    /// Of the other fields, since a profile is looked up for each of its policies, and may have thousands.
    hash: u64,
    pub direction: Direction,
    pub policies: Vec<Id>,
}

impl Hash for Profile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Profile {
    pub(crate) fn new(direction: Direction, policies: Vec<Id>) -> Arc<Self> {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((direction, &policies));
        Arc::new(Self { hash, direction, policies })
    }

    pub(crate) fn closed(direction: Direction) -> Arc<Self> {
        Self::new(direction, Vec::new())
    }

    /// Its policy, if that is a ClusterNetworkPolicy.
    pub fn cluster_policy(&self) -> Option<&Id> {
        self.policies.first().filter(|id| id.is_cluster_scoped())
    }
}

/// One policy's part of a profile.
pub struct PolicyUsage {
    pub policy: Arc<Policy>,
    pub terms: usize,
    /// Those of its terms, each once.
    pub groups: Vec<GroupId>,
}
