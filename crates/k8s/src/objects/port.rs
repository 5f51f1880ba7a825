//! Ports as both kinds of policy spell them.

use serde_json::Value;

use crate::fault::Fault;

pub(super) fn port_number(field: &str, value: &Value) -> Result<u16, Fault> {
    let number = value.as_u64().and_then(|number| u16::try_from(number).ok()).filter(|number| *number > 0);
    number.ok_or_else(|| Fault::at(field, format!("{value} is not a port number from 1 to 65535")))
}
