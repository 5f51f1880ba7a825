//! Where a part of a policy was written.

use std::fmt;

use policy::{Decision, Direction, FlowEndpoint, Name, Policy};
use serde::Serialize;

use crate::inventory::{Field, Inventory, ObjectRef, RuleSource};

/// A field of an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Citation {
    #[serde(flatten)]
    pub object: ObjectRef,
    #[serde(flatten)]
    pub field: Field,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule_name: Option<Name>,
}

impl Citation {
    pub(crate) fn of(object: &ObjectRef, field: &Field) -> Self {
        Self { object: object.clone(), field: field.clone(), rule_name: None }
    }

    pub(crate) fn in_policy(policy: &Policy, field: &Field) -> Self {
        Self::of(&object_of(policy), field)
    }
}

pub(crate) fn object_of(policy: &Policy) -> ObjectRef {
    ObjectRef::new(policy.kind().into_str(), &policy.id)
}

/// One rule of a policy, with the way in which it was written.
#[derive(Clone, Copy)]
pub(crate) struct RuleRef<'a> {
    policy: &'a Policy,
    name: Option<&'a Name>,
    pub written: &'a RuleSource,
}

impl Inventory {
    pub(crate) fn cite_subject(&self, policy: &Policy) -> Citation {
        Citation::in_policy(policy, &self.sources[&policy.id].subject)
    }

    pub(crate) fn rule_ref<'a>(
        &'a self,
        policy: &'a Policy,
        direction: Direction,
        index: usize,
    ) -> RuleRef<'a> {
        let name = policy.rules[direction].as_ref().and_then(|rules| rules[index].name.as_ref());
        RuleRef { policy, name, written: &self.sources[&policy.id].rules[direction][index] }
    }

    /// The rule that decides, or the subject of the first policy that isolates.
    pub(crate) fn cite_decision(&self, decision: &Decision) -> Option<Citation> {
        let policies = &self.cluster.policies;
        match decision {
            Decision::Allowed(origin) | Decision::Denied(origin) => {
                Some(self.rule_ref(policies.get(&origin.policy)?, origin.direction, origin.rule).rule())
            }
            Decision::Isolated(ids) => Some(self.cite_subject(policies.get(ids.first()?)?)),
            Decision::Open | Decision::Exempt => None,
        }
    }

    /// The first peer of a rule that matches, or the rule itself if it has none.
    pub(crate) fn cite_match(
        &self,
        policy: &Policy,
        direction: Direction,
        index: usize,
        flow_end: FlowEndpoint<'_>,
    ) -> Citation {
        let mut peers = policy.rules[direction].iter().flat_map(|rules| &*rules[index].peers);
        self.rule_ref(policy, direction, index)
            .peer(peers.position(|peer| self.cluster.is_peer(peer, flow_end)))
    }
}

impl RuleRef<'_> {
    pub fn rule(self) -> Citation {
        self.cite(None)
    }

    pub fn peer(self, index: Option<usize>) -> Citation {
        self.cite(index.and_then(|index| self.written.peers.get(index)).map(|(_, field)| field))
    }

    pub fn port(self, index: usize) -> Citation {
        self.cite(self.written.ports.get(index))
    }

    fn cite(self, field: Option<&Field>) -> Citation {
        Citation {
            rule_name: self.name.cloned(),
            ..Citation::in_policy(self.policy, field.unwrap_or(&self.written.field))
        }
    }
}

impl fmt::Display for Citation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.object.kind.escape_debug(), self.object.id())?;
        if !self.field.path.is_empty() {
            write!(f, " {}", self.field.path)?;
        }
        self.rule_name.iter().try_for_each(|name| write!(f, " {:?}", name.as_str()))?;
        match (&self.field.file, self.field.line) {
            (Some(file), Some(line)) => write!(f, " ({file}:{line})"),
            _ => Ok(()),
        }
    }
}
