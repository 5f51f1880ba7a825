//! One file of the CNI result cache.

use std::time::SystemTime;

use itertools::Itertools;
use policy::{Id, Sandbox, parse_address};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cached {
    kind: String,
    if_name: Option<String>,
    cni_args: Vec<(String, String)>,
    result: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    interfaces: Vec<Interface>,
    ips: Vec<Ip>,
}

#[derive(Deserialize)]
struct Interface {
    name: String,
    sandbox: Option<String>,
    mac: Option<String>,
}

#[derive(Deserialize)]
struct Ip {
    address: String,
}

/// `None` unless this is the whole result of a pod with a link on the node. That rules out
/// the result of its loopback, and those of networks that bypass the node.
///
/// kindnet's result has only the pod's end, with no `sandbox`. Its `links` are left empty.
pub fn parse(bytes: &[u8], recorded: SystemTime) -> Option<Sandbox> {
    let Cached { kind, if_name, cni_args, result } = serde_json::from_slice(bytes).ok()?;
    let argument = |name: &str| cni_args.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
    let (mut on_node, in_pod): (Vec<_>, Vec<_>) =
        result.interfaces.into_iter().partition(|link| link.sandbox.as_ref().is_none_or(String::is_empty));
    let is_usable = kind == "cniCacheV1" && !on_node.is_empty() && !result.ips.is_empty();
    if in_pod.is_empty() && matches!(&on_node[..], [only] if Some(&only.name) == if_name.as_ref()) {
        on_node.clear();
    }
    let addresses = result.ips.iter().map(|ip| parse_address(ip.address.split('/').next()?).ok());
    let sandbox = Sandbox {
        pod: Id::new(argument("K8S_POD_NAMESPACE")?, argument("K8S_POD_NAME")?),
        uid: argument("K8S_POD_UID").unwrap_or_default().into(),
        addresses: addresses.collect::<Option<_>>()?,
        recorded,
        links: on_node.into_iter().map(|link| link.name).unique().collect(),
        mac: in_pod.iter().exactly_one().ok().and_then(|link| link.mac.as_deref()).and_then(parse_mac),
    };
    is_usable.then_some(sandbox)
}

fn parse_mac(text: &str) -> Option<[u8; 6]> {
    text.split(':').map(|byte| u8::from_str_radix(byte, 16).ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}
