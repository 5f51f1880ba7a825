//! Reads what packets and time change in a table: counters, and how long a switch still holds.

use std::{net::IpAddr, time::Duration};

use netlink_packet_netfilter::nftables::NfTablesMessage;
use nft::Name;

use super::{
    Nftables, address,
    attributes::{ELEMENT_EXPRESSION, counter},
    expr::{OBJECT_COUNTER, numbered, terminated},
    read::{Dumps, name},
};
use crate::{
    Error,
    netfilter::{attribute, number},
};

const OBJECT_TYPE: u16 = 3;
const OBJECT_DATA: u16 = 4;
const COUNTER_PACKETS: u16 = 2;
const ELEMENT_KEY: u16 = 1;
const ELEMENT_EXPIRATION: u16 = 5;
const DATA_VALUE: u16 = 1;

impl Nftables {
    /// The packets that each named counter has seen.
    pub fn counters(&mut self, table: &str) -> Result<Vec<(Name, u64)>, Error> {
        Dumps { socket: &mut self.socket, table }.counters()
    }

    /// The same for each address of a set that counts. A dump that crosses a resize may miss some.
    pub fn element_counts(&mut self, table: &str, set: &str) -> Result<Vec<(IpAddr, u64)>, Error> {
        let mut counts = Vec::new();
        Dumps { socket: &mut self.socket, table }
            .elements(set, |bytes| counts.extend(element_count(bytes)))?;
        Ok(counts)
    }

    /// How long a switch stays on, or `None` if it is off. Someone may have set it for ever.
    pub fn time_left(&mut self, table: &str, switch: &str) -> Result<Option<Duration>, Error> {
        let mut longest = None;
        let read = Dumps { socket: &mut self.socket, table }.elements(switch, |bytes| {
            let left = number(bytes, ELEMENT_EXPIRATION).map(u64::from_be_bytes);
            longest = longest.max(Some(left.map_or(Duration::MAX, Duration::from_millis)));
        });
        match read {
            Err(error) if error.is_missing_object() => Ok(None),
            read => read.map(|_| longest),
        }
    }
}

impl Dumps<'_> {
    pub fn counters(&mut self) -> Result<Vec<(Name, u64)>, Error> {
        let mut counters = Vec::new();
        self.each(NfTablesMessage::GetObject(numbered([terminated(self.table)])), |bytes| {
            counters.extend(named_count(bytes));
            Ok(())
        })?;
        Ok(counters)
    }
}

pub(super) fn named_count(object: &[u8]) -> Option<(Name, u64)> {
    let is_counter = number(object, OBJECT_TYPE) == Some(OBJECT_COUNTER.to_be_bytes());
    Some((name(object), packets(attribute(object, OBJECT_DATA).filter(|_| is_counter)?)?))
}

pub(super) fn element_count(element: &[u8]) -> Option<(IpAddr, u64)> {
    let key = attribute(attribute(element, ELEMENT_KEY)?, DATA_VALUE)?;
    Some((address(key)?, packets(counter(attribute(element, ELEMENT_EXPRESSION)?)?)?))
}

fn packets(counter: &[u8]) -> Option<u64> {
    number(counter, COUNTER_PACKETS).map(u64::from_be_bytes)
}
