//! What is read of a flow's record.

use std::net::IpAddr;

use policy::{Direction, Protocol};
use serde::Deserialize;

pub struct ObservedFlow {
    pub source: ObservedEndpoint,
    pub destination: ObservedEndpoint,
    pub port: (Protocol, u16),
    /// The end that recorded it.
    pub direction: Direction,
    /// Its packet opened no connection.
    pub may_be_reply: bool,
    /// It was let through.
    pub is_audited: bool,
}

#[derive(Deserialize)]
#[serde(expecting = "an endpoint with an `address`")]
pub struct ObservedEndpoint {
    pub address: IpAddr,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    /// Such as `Deployment/web`.
    pub workload: Option<String>,
    /// The name for which the source was given a destination's address. A wildcard is some name under it.
    pub name: Option<String>,
}

/// What is needed of a flow's record.
#[derive(Deserialize)]
#[serde(expecting = "a flow, as `podfence flows -o json` prints it")]
pub struct FlowRecord {
    direction: String,
    source: ObservedEndpoint,
    destination: ObservedEndpoint,
    protocol: String,
    port: Option<u16>,
    cause: Option<String>,
    verdict: Option<String>,
    #[serde(default, rename = "mayBeReply")]
    may_be_reply: bool,
}

impl FlowRecord {
    /// The flow, or why no policy can allow it.
    pub fn into_flow(self) -> Result<ObservedFlow, String> {
        if let Some(cause @ ("forged" | "multicast" | "link-local" | "unclaimed")) = self.cause.as_deref() {
            return Err(format!("no policy allows a packet that is denied as {cause}"));
        }
        let port = self.protocol.parse().ok().zip(self.port.filter(|port| *port > 0));
        let direction = Direction::ALL.into_iter().find(|direction| direction.to_string() == self.direction);

        let no_port = || format!("only a rule that opens every port allows this {} packet", self.protocol);
        let port = port.ok_or_else(no_port)?;
        let direction = direction.ok_or_else(|| format!("{:?} is not a direction", self.direction))?;
        let is_audited = self.verdict.as_deref() == Some("audit");
        let may_be_reply = self.may_be_reply || self.cause.as_deref() == Some("revoked");
        Ok(ObservedFlow {
            source: self.source,
            destination: self.destination,
            port,
            direction,
            may_be_reply,
            is_audited,
        })
    }
}
