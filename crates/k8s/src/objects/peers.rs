//! The entries of a rule's `from` and `to`, as both kinds of policy spell them. Each becomes a
//! [`policy::Peer`], so a new kind of peer starts here.

use policy::{Block, Direction, Id, Peer, parse_cidr};
use serde::Deserialize;

use super::selector::{LabelSelector, Pods, in_namespace, in_namespaces};
use crate::fault::{Fault, each};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a peer")]
pub(super) struct NetworkPolicyPeer {
    pod_selector: Option<LabelSelector>,
    namespace_selector: Option<LabelSelector>,
    ip_block: Option<IpBlock>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a block with a `cidr`")]
struct IpBlock {
    cidr: String,
    except: Option<Vec<String>>,
}

impl NetworkPolicyPeer {
    pub fn convert(self, policy: &Id) -> Result<Peer, Fault> {
        match (self.ip_block, self.namespace_selector, self.pod_selector) {
            (Some(block), None, None) => {
                block.convert().map(Peer::Block).map_err(|fault| fault.under("ipBlock"))
            }
            (Some(_), ..) => Err(Fault::new("an ipBlock cannot share a peer with a selector")),
            (None, None, None) => Err(Fault::new(
                "a peer needs a podSelector, a namespaceSelector or an ipBlock (an empty selector is `{}`)",
            )),
            (None, namespaces, pods) => {
                let mut selector = in_namespace(policy, pods.unwrap_or_default().convert("podSelector")?);
                if let Some(namespaces) = namespaces {
                    selector.namespaces = namespaces.convert("namespaceSelector")?;
                }
                Ok(Peer::Pods(selector))
            }
        }
    }
}

impl IpBlock {
    fn convert(self) -> Result<Block, Fault> {
        let cidr = parse_cidr(&self.cidr).map_err(|error| Fault::at("cidr", error))?;
        let except = each("except", self.except, |text| match parse_cidr(&text).map_err(Fault::new)? {
            hole if cidr.contains(&hole) => Ok(hole),
            _ => Err(Fault::new(format!("{text:?} is not inside {cidr}"))),
        })?;
        Ok(Block { cidr, except })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a peer")]
pub(super) struct ClusterPolicyPeer {
    namespaces: Option<LabelSelector>,
    pods: Option<Pods>,
    nodes: Option<LabelSelector>,
    networks: Option<Vec<String>>,
    pub domain_names: Option<Vec<String>>,
}

impl ClusterPolicyPeer {
    pub fn convert(self, direction: Direction) -> Result<Vec<Peer>, Fault> {
        let is_egress = direction == Direction::Egress;
        match (self.namespaces, self.pods, self.nodes, self.networks, self.domain_names) {
            (Some(namespaces), None, None, None, None) => Ok(vec![Peer::Pods(in_namespaces(namespaces)?)]),
            (None, Some(pods), None, None, None) => Ok(vec![Peer::Pods(pods.convert()?)]),
            (None, None, Some(nodes), None, None) if is_egress => {
                Ok(vec![Peer::Nodes(nodes.convert("nodes")?)])
            }
            (None, None, None, Some(networks), None) if is_egress && networks.is_empty() => {
                Err(Fault::at("networks", "it needs at least one CIDR"))
            }
            (None, None, None, networks @ Some(_), None) if is_egress => each("networks", networks, |text| {
                Ok(Peer::Block(Block { cidr: parse_cidr(&text).map_err(Fault::new)?, except: Vec::new() }))
            }),
            (None, None, None, None, Some(names)) if is_egress && names.is_empty() => {
                Err(Fault::at("domainNames", "it needs at least one name"))
            }
            (None, None, None, None, names @ Some(_)) if is_egress => {
                each("domainNames", names, |text| text.parse().map(Peer::Domain).map_err(Fault::new))
            }
            _ => {
                let more = if is_egress { ", `nodes`, `networks`, `domainNames`" } else { "" };
                Err(Fault::new(format!(
                    "an {direction} peer needs exactly one of `namespaces`, `pods`{more} (an empty selector is `{{}}`)"
                )))
            }
        }
    }
}
