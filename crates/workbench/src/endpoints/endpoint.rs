//! The source or the destination of a connection.

use std::{fmt, net::IpAddr};

use policy::{FlowEndpoint, Name, ResolvedFlow};

use crate::{
    addressing::{Addressing, Family, address_of},
    inventory::{Instance, ObjectRef, Workload},
    ports::FlowPort,
};

/// One pod, node, address or domain name, in one family.
#[derive(Clone, Copy)]
pub(crate) struct Endpoint<'a> {
    pub flow_end: FlowEndpoint<'a>,
    pub family: Family,
    pub member: Option<Member<'a>>,
    /// The node whose own network stack it uses.
    pub node: Option<&'a Name>,
}

#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub workload: &'a Workload,
    pub instance: &'a Instance,
    pub class: usize,
    /// It was asked for by itself, and does not stand for the others of its workload.
    pub alone: bool,
}

/// What two pods must share for one to stand for the other, in a verdict and in a draft.
pub(crate) type EquivalenceKey<'a> = (Option<&'a ObjectRef>, usize, Vec<&'a (Name, Name)>);

impl<'a> Endpoint<'a> {
    /// `None` if the pod has no address of that family.
    pub fn of(member: Member<'a>, family: Family, addressing: &'a Addressing) -> Option<Self> {
        let Instance { pod, host_network, .. } = member.instance;
        let at = addressing.locate(member.instance, family)?;
        let flow_end = FlowEndpoint { pod: (!host_network).then_some(pod), at, names: &[] };
        let node = (*host_network && !pod.node.is_empty()).then_some(&pod.node);
        Some(Self { flow_end, family, member: Some(member), node })
    }

    pub fn flow(&self, destination: &Self, port: FlowPort) -> ResolvedFlow<'a> {
        let members = self.member.zip(destination.member);
        let to_itself =
            members.is_some_and(|(from, to)| from.alone && std::ptr::eq(from.instance, to.instance));
        ResolvedFlow {
            source: self.flow_end,
            destination: destination.flow_end,
            port,
            sent_by: self.node,
            to_itself,
        }
    }

    pub fn key(&self) -> Result<EquivalenceKey<'a>, Option<IpAddr>> {
        let Member { workload, instance, class, .. } = self.member.ok_or(self.address())?;
        Ok((Some(&workload.id).filter(|id| id.kind != "Pod"), class, instance.stable_labels()))
    }

    /// The node that it is or runs on, which is empty while a pod has none. `None` outside the cluster.
    pub fn home(&self) -> Option<Option<&'a Name>> {
        let node = self.member.map(|member| &member.instance.pod.node).or(self.node)?;
        Some(Some(node).filter(|node| !node.is_empty()))
    }

    pub fn address(&self) -> Option<IpAddr> {
        address_of(self.flow_end.at)
    }
}

impl fmt::Display for Endpoint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.member, self.node, self.address()) {
            (Some(Member { workload, instance, alone, .. }), ..)
                if alone && instance.pod.id.name != workload.id.name =>
            {
                instance.pod.id.fmt(f)
            }
            (Some(member), ..) if member.workload.id.kind.is_empty() => member.instance.pod.id.fmt(f),
            (Some(member), ..) => member.workload.id.fmt(f),
            (_, Some(node), _) => write!(f, "node/{}", node.escape_debug()),
            _ if let [name] = self.flow_end.names => name.fmt(f),
            (.., Some(address)) => address.fmt(f),
            (.., None) => f.write_str("a node that the input lacks"),
        }
    }
}
