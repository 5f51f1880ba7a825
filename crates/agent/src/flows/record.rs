//! The record of a denied flow. Its JSON is a stable interface.

use std::{fmt, net::IpAddr};

use jiff::Timestamp;
use policy::names::printable;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// When its first packet was seen, and its last so far.
    pub time: Timestamp,
    pub last_time: Timestamp,
    /// Of the packets that were logged. It is 0 for a connection that was open already.
    pub count: u64,
    pub node: String,
    #[serde(flatten)]
    pub flow: Flow,
}

/// Packets that agree in all this are one flow, whatever their source port.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Flow {
    pub verdict: Verdict,
    pub direction: String,
    pub source: End,
    pub destination: End,
    pub protocol: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The packet opened no connection, so its port may be a client's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_be_reply: bool,
    pub cause: String,
    /// Those that isolate the pod, or the one whose rule denies.
    pub policies: Vec<String>,
    /// Its field path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule_name: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Verdict {
    Denied,
    Audit,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct End {
    pub address: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    /// The node that has the address itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The domain name for which the source was last given the address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// A line of the agent's answer.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Line {
    Record(Box<Record>),
    /// The reader was too slow for so many records.
    Missed {
        missed: u64,
    },
}

impl End {
    pub fn unnamed(address: IpAddr) -> Self {
        Self { address, namespace: None, pod: None, workload: None, node: None, name: None }
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, namespace, pod, workload, node, name } = self;
        let text = match (namespace.as_ref().zip(pod.as_ref()), workload, node) {
            (Some((namespace, pod)), Some(workload), _) => {
                format!("{namespace}/{pod} ({address}, {workload})")
            }
            (Some((namespace, pod)), None, _) => format!("{namespace}/{pod} ({address})"),
            (None, _, Some(node)) => format!("node {node} ({address})"),
            (None, _, None) => {
                name.as_ref().map_or(address.to_string(), |name| format!("{name} ({address})"))
            }
        };
        f.write_str(&printable(&text))
    }
}

impl Flow {
    /// Such as `TCP/80`.
    pub fn service(&self) -> String {
        printable(&self.port.map_or(self.protocol.clone(), |port| format!("{}/{port}", self.protocol)))
    }

    pub fn reason(&self) -> String {
        let (policies, name) =
            (self.policies.join(", "), self.rule_name.as_ref().map(|name| format!(" ({name})")));
        printable(&match (&*self.cause, &self.rule) {
            ("isolated", _) if policies.is_empty() => {
                "the pod is closed, or its policies have just changed".into()
            }
            ("isolated", _) => format!("no rule of {policies} allows it"),
            ("rule", Some(rule)) => format!("{policies} {rule}{} denies it", name.unwrap_or_default()),
            ("rule", None) if self.destination.name.is_some() => {
                "the address was not open yet, or a Deny rule has just changed".into()
            }
            ("rule", None) => "a Deny rule that has just changed".into(),
            ("unclaimed", _) => "no pod has claimed the address".into(),
            ("forged", _) => "the source is forged".into(),
            ("multicast", _) => "broadcast and multicast are closed".into(),
            ("link-local", _) => "link-local IPv6 is closed".into(),
            ("revoked", _) => "a change has cut the connection".into(),
            (other, _) => other.into(),
        })
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Flow { verdict, direction, source, destination, .. } = &self.flow;
        write!(f, "{} {} ", self.last_time.strftime("%FT%TZ"), printable(&self.node))?;
        write!(f, "{verdict} {} {source} -> {destination} ", printable(direction))?;
        write!(f, "{}: {}", self.flow.service(), self.flow.reason())?;
        match self.count {
            0 => f.write_str(" (already open)"),
            1 => Ok(()),
            count => write!(f, " ({count} packets)"),
        }
    }
}
