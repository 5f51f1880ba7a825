//! One end of a connection, once it has been found.

use std::{fmt, net::IpAddr};

use policy::{
    FlowEndpoint, Location, Name, ResolvedFlow,
    inventory::{Instance, Object, Workload},
};

use crate::{Family, proposal::lasting};

pub(crate) type Port = Option<(policy::Protocol, u16)>;

/// One pod, node or address, in one family.
#[derive(Clone, Copy)]
pub(crate) struct Actor<'a> {
    pub party: FlowEndpoint<'a>,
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
pub(crate) type Likeness<'a> = (Option<&'a Object>, usize, Vec<&'a (Name, Name)>);

impl<'a> Actor<'a> {
    pub fn question(&self, destination: &Self, port: Port) -> ResolvedFlow<'a> {
        let to_itself = self
            .member
            .zip(destination.member)
            .is_some_and(|(from, to)| from.alone && std::ptr::eq(from.instance, to.instance));
        ResolvedFlow {
            source: self.party,
            destination: destination.party,
            port,
            sent_by: self.node,
            to_itself,
        }
    }

    pub fn likeness(&self) -> Result<Likeness<'a>, Option<IpAddr>> {
        let Member { workload, instance, class, .. } = self.member.ok_or(self.address())?;
        Ok((Some(&workload.id).filter(|id| id.kind != "Pod"), class, lasting(&instance.pod.labels)))
    }

    pub fn address(&self) -> Option<IpAddr> {
        if let Location::Address(address) = self.party.at { Some(address) } else { None }
    }
}

impl fmt::Display for Actor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.member, self.node, self.address()) {
            (Some(Member { workload, instance, alone, .. }), ..)
                if alone && instance.pod.id.name != workload.id.name =>
            {
                instance.pod.id.fmt(f)
            }
            (Some(member), ..) => member.workload.id.fmt(f),
            (_, Some(node), _) => write!(f, "node/{}", node.escape_debug()),
            (.., address) => address.iter().try_for_each(|address| address.fmt(f)),
        }
    }
}
