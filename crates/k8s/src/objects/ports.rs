//! Ports as both kinds of policy spell them.

use std::ops::RangeInclusive;

use policy::{NamedPort, Port, Protocol, names::looks_like_port_name};
use serde::Deserialize;
use serde_json::Value;

use crate::fault::Fault;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an entry such as `port: 80`")]
pub(super) struct NetworkPolicyPort {
    protocol: Option<Protocol>,
    port: Option<Value>,
    end_port: Option<Value>,
}

impl NetworkPolicyPort {
    pub fn convert(self) -> Result<Port, Fault> {
        let protocol = self.protocol.unwrap_or_default();
        match (self.port, self.end_port) {
            (None, None) => Ok(Port::Numbers(protocol, 0..=u16::MAX)),
            (Some(Value::String(name)), None) if looks_like_port_name(&name) => {
                Ok(Port::Named(NamedPort { protocol, name: name.into() }))
            }
            (Some(Value::String(text)), _) if !looks_like_port_name(&text) => Err(Fault::at(
                "port",
                format!(
                    "{text:?} is not a port name (write a number without quotes, and a range with endPort)"
                ),
            )),
            (None | Some(Value::String(_)), _) => Err(Fault::at("endPort", "it needs a numeric port")),
            (Some(start), end) => {
                let start = port_number("port", &start)?;
                match end.map_or(Ok(start), |end| port_number("endPort", &end))? {
                    end if end < start => {
                        Err(Fault::at("endPort", format!("{end} is below the port, {start}")))
                    }
                    end => Ok(Port::Numbers(protocol, start..=end)),
                }
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "an entry with `tcp`, `udp`, `sctp` or `destinationNamedPort`"
)]
pub(super) struct ClusterPolicyProtocol {
    tcp: Option<Transport>,
    udp: Option<Transport>,
    sctp: Option<Transport>,
    destination_named_port: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a destinationPort")]
struct Transport {
    destination_port: Ports,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a `number` or a `range`")]
struct Ports {
    number: Option<Value>,
    range: Option<Range>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a `start` and an `end`")]
struct Range {
    start: Value,
    end: Value,
}

impl ClusterPolicyProtocol {
    pub fn convert(self) -> Result<Vec<Port>, Fault> {
        let numbers = |protocol: Protocol, transport: Transport| {
            let place =
                |fault: Fault| fault.under("destinationPort").under(&protocol.to_string().to_lowercase());
            Ok(vec![Port::Numbers(protocol, transport.destination_port.convert().map_err(place)?)])
        };
        match (self.tcp, self.udp, self.sctp, self.destination_named_port) {
            (Some(tcp), None, None, None) => numbers(Protocol::Tcp, tcp),
            (None, Some(udp), None, None) => numbers(Protocol::Udp, udp),
            (None, None, Some(sctp), None) => numbers(Protocol::Sctp, sctp),
            // The container's port says which protocol it is.
            (None, None, None, Some(name)) if !name.is_empty() => Ok(Protocol::ALL
                .map(|protocol| Port::Named(NamedPort { protocol, name: name.as_str().into() }))
                .into()),
            _ => Err(Fault::new("it needs exactly one of `tcp`, `udp`, `sctp` and `destinationNamedPort`")),
        }
    }
}

impl Ports {
    fn convert(self) -> Result<RangeInclusive<u16>, Fault> {
        match (self.number, self.range) {
            (Some(number), None) => port_number("number", &number).map(|number| number..=number),
            (None, Some(range)) => range.convert().map_err(|fault| fault.under("range")),
            _ => Err(Fault::new("it needs exactly one of `number` and `range`")),
        }
    }
}

impl Range {
    fn convert(self) -> Result<RangeInclusive<u16>, Fault> {
        match (port_number("start", &self.start)?, port_number("end", &self.end)?) {
            (start, end) if start < end => Ok(start..=end),
            (start, end) => Err(Fault::at("end", format!("{end} is not above the start, {start}"))),
        }
    }
}

fn port_number(field: &str, value: &Value) -> Result<u16, Fault> {
    let number = value.as_u64().and_then(|number| u16::try_from(number).ok()).filter(|number| *number > 0);
    number.ok_or_else(|| Fault::at(field, format!("{value} is not a port number from 1 to 65535")))
}
