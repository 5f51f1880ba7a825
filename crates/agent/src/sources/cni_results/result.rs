//! One file of the CNI result cache.

use std::time::SystemTime;

use policy::{Id, Sandbox, parse_address};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CniResult {
    pub sandbox: Sandbox,
    /// Its links on the node. The result is stale once one of them is gone.
    pub links: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cached {
    kind: String,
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
}

#[derive(Deserialize)]
struct Ip {
    address: String,
}

impl CniResult {
    /// `None` unless this is the whole result of a pod with a link on the node. That rules out
    /// the result of its loopback, and those of networks that bypass the node.
    pub fn parse(bytes: &[u8], recorded: SystemTime) -> Option<Self> {
        let Cached { kind, cni_args, result } = serde_json::from_slice(bytes).ok()?;
        let argument =
            |name: &str| cni_args.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
        let on_node =
            result.interfaces.into_iter().filter(|link| link.sandbox.as_ref().is_none_or(String::is_empty));
        let links: Vec<_> = on_node.map(|link| link.name).collect();
        let addresses = result.ips.iter().map(|ip| parse_address(ip.address.split('/').next()?).ok());
        let sandbox = Sandbox {
            pod: Id::new(argument("K8S_POD_NAMESPACE")?, argument("K8S_POD_NAME")?),
            uid: argument("K8S_POD_UID").unwrap_or_default().into(),
            addresses: addresses.collect::<Option<_>>()?,
            recorded,
        };
        let usable = kind == "cniCacheV1" && !links.is_empty() && !sandbox.addresses.is_empty();
        usable.then_some(Self { sandbox, links })
    }
}
