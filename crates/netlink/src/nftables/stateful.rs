//! Reads what packets and time change in a table: counters, tagged elements, and how long a switch still holds.

use std::{collections::HashMap, net::IpAddr, time::Duration};

use nft::{Name, TableId, TaggedPair};

use super::{
    attributes::{ELEMENT_EXPRESSION, counter},
    connection::Nftables,
    element::{address, tagged},
    read::{Dumps, READ_ATTEMPTS, packets},
};
use crate::{
    Error,
    socket::{attribute, number},
};

const ELEMENT_KEY: u16 = 1;
const ELEMENT_EXPIRATION: u16 = 5;
const DATA_VALUE: u16 = 1;

impl Nftables {
    /// The packets that each named counter has seen.
    pub fn counters(&mut self, table: TableId) -> Result<Vec<(Name, u64)>, Error> {
        Dumps { socket: &mut self.socket, table }.counters()
    }

    /// The same for each address of a set that counts. A dump that crosses a resize may miss some.
    pub fn element_counts(&mut self, table: TableId, set: &str) -> Result<Vec<(IpAddr, u64)>, Error> {
        let mut counts = Vec::new();
        Dumps { socket: &mut self.socket, table }
            .elements(set, |bytes| counts.extend(element_count(bytes)))?;
        Ok(counts)
    }

    /// The elements of a set of tagged pairs, each with the time that it has left, if it has a timeout.
    ///
    /// A dump skips elements when others expire meanwhile, so it is repeated until it shows no more.
    pub fn tagged_elements(
        &mut self,
        table: TableId,
        set: &str,
    ) -> Result<HashMap<TaggedPair, Option<Duration>>, Error> {
        let mut elements = HashMap::new();
        for _ in 0..READ_ATTEMPTS {
            let known = elements.len();
            Dumps { socket: &mut self.socket, table }.elements(set, |bytes| {
                let left =
                    number(bytes, ELEMENT_EXPIRATION).map(u64::from_be_bytes).map(Duration::from_millis);
                elements.extend(element_key(bytes).and_then(tagged).map(|key| (key, left)));
            })?;
            if elements.len() == known {
                break;
            }
        }
        Ok(elements)
    }

    /// How long a switch stays on, or `None` if it is off. Someone may have set it for ever.
    pub fn time_left(&mut self, table: TableId, switch: &str) -> Result<Option<Duration>, Error> {
        let mut longest = None;
        let read = Dumps { socket: &mut self.socket, table }.elements(switch, |bytes| {
            let left = number(bytes, ELEMENT_EXPIRATION).map(u64::from_be_bytes);
            longest = longest.max(Some(left.map_or(Duration::MAX, Duration::from_millis)));
        });
        match read {
            Err(error) if error.is_missing_object() => Ok(None),
            read => read.map(|()| longest),
        }
    }
}

fn element_key(element: &[u8]) -> Option<&[u8]> {
    attribute(attribute(element, ELEMENT_KEY)?, DATA_VALUE)
}

pub(crate) fn element_count(element: &[u8]) -> Option<(IpAddr, u64)> {
    Some((address(element_key(element)?)?, packets(counter(attribute(element, ELEMENT_EXPRESSION)?)?)?))
}
