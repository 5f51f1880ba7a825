//! A node's address or dual-stack pair, as kubelet's `--node-ip` spells it.

use std::net::IpAddr;

use crate::{AddressError, parse_address};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NodeIpError {
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error("{0} addresses are given, and a node has one or a dual-stack pair")]
    TooMany(usize),
    #[error("{0} and {1} are of one family, and a pair needs one of each")]
    OneFamily(IpAddr, IpAddr),
    #[error("{0} is unspecified, which an address in a pair cannot be")]
    Unspecified(IpAddr),
}

/// Reads the entries of a comma-separated list, exactly as they are given.
///
/// A lone `0.0.0.0` or `::` only tells kubelet which family to prefer, so it names no address.
pub fn parse_node_ips<'a>(entries: impl Iterator<Item = &'a str>) -> Result<Vec<IpAddr>, NodeIpError> {
    let addresses = entries.map(parse_address).collect::<Result<Vec<_>, _>>()?;
    match addresses[..] {
        [only] if only.is_unspecified() => Ok(Vec::new()),
        [a, b] if a.is_ipv4() == b.is_ipv4() => Err(NodeIpError::OneFamily(a, b)),
        [any, _] | [_, any] if any.is_unspecified() => Err(NodeIpError::Unspecified(any)),
        [_, _, _, ..] => Err(NodeIpError::TooMany(addresses.len())),
        _ => Ok(addresses),
    }
}
