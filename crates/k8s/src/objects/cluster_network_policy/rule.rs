//! One rule of a ClusterNetworkPolicy.

use policy::{Action, Direction, Name, Peer, Port, Rule};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    fault::{Fault, decode, each},
    objects::{peers::ClusterPolicyPeer, ports::ClusterPolicyProtocol},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rule with an action and peers")]
struct ClusterPolicyRule {
    name: Option<Name>,
    #[serde(with = "ActionName")]
    action: Action,
    from: Option<Vec<ClusterPolicyPeer>>,
    to: Option<Vec<ClusterPolicyPeer>>,
    protocols: Option<Vec<ClusterPolicyProtocol>>,
}

#[derive(Deserialize)]
#[serde(remote = "Action")]
enum ActionName {
    Accept,
    Deny,
    Pass,
}

/// The outer error is a rule that is not understood, and the inner a valid one that is not supported.
pub(super) fn convert(value: &Value, direction: Direction) -> Result<Result<Rule, Fault>, Fault> {
    let ClusterPolicyRule { name, action, from, to, protocols } = decode(value)?;
    let (field, other_field) = direction.pick(("to", "from"), ("from", "to"));
    let (peers, others) = if direction == Direction::Egress { (to, from) } else { (from, to) };
    if others.is_some() {
        return Err(Fault::at(other_field, format!("an {direction} rule has its peers in `{field}`")));
    }
    let Some(peers) = peers.filter(|peers| !peers.is_empty()) else {
        return Err(Fault::at(field, "a rule needs at least one peer"));
    };
    if protocols.as_ref().is_some_and(Vec::is_empty) {
        return Err(Fault::at(
            "protocols",
            "it needs at least one entry (leave it out to match all traffic)",
        ));
    }
    let by_domain = peers.iter().position(|peer| peer.domain_names.is_some());
    let peers = each::<_, _, Vec<_>>(field, Some(peers), |peer| peer.convert(direction))?.concat();
    let ports = each::<_, _, Vec<_>>("protocols", protocols, ClusterPolicyProtocol::convert)?.concat();
    let only_pods = peers.iter().all(|peer| matches!(peer, Peer::Pods(_)));
    if !only_pods && ports.iter().any(|port| matches!(port, Port::Named(_))) {
        return Err(Fault::at("protocols", "only pods have named ports, and this rule has other peers"));
    }
    let Some(index) = by_domain.filter(|_| action != Action::Accept) else {
        return Ok(Ok(Rule { name, action, peers: peers.into(), ports: ports.into() }));
    };
    Ok(Err(Fault::at(
        "domainNames",
        "not supported unless the action is Accept, so this rule denies everything",
    )
    .under_index(index)
    .under(field)))
}

/// What is enforced in place of a rule that cannot be enforced as written.
pub(super) fn closed(value: &Value) -> Rule {
    let action = ActionName::deserialize(&value["action"]).unwrap_or(Action::Deny);
    Rule::closed(action, value["name"].as_str().map(Into::into))
}
