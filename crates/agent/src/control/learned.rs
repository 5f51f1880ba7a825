//! The part of a pod's status that says what answers have opened for it.

use std::{net::IpAddr, time::Instant};

use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::snapshot::Snapshot;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Learned {
    names: Vec<LearnedName>,
    /// How many names are left out.
    more_names: usize,
}

#[derive(Serialize, Deserialize)]
struct LearnedName {
    name: String,
    addresses: Vec<IpAddr>,
    /// When the last of them closes, at the earliest.
    until: Timestamp,
}

impl Learned {
    const MOST_NAMES: usize = 100;
    /// In the text.
    const MOST_ADDRESSES: usize = 4;

    pub fn of(pod: IpAddr, snapshot: &Snapshot) -> Option<Self> {
        let (all, now) = (snapshot.lookups.learned(pod)?, Timestamp::now());
        let more_names = all.len().saturating_sub(Self::MOST_NAMES);
        let names = all.into_iter().take(Self::MOST_NAMES).map(|each| LearnedName {
            name: each.name.to_string(),
            addresses: each.addresses,
            until: now.checked_add(each.until.saturating_duration_since(Instant::now())).unwrap_or(now),
        });
        Some(Self { names: names.collect(), more_names })
    }

    /// The name, the time and the addresses.
    pub fn rows(&self) -> impl Iterator<Item = [String; 3]> {
        let names = self.names.iter().map(|LearnedName { name, addresses, until }| {
            let mut listed = addresses.iter().take(Self::MOST_ADDRESSES).join(",");
            if let more @ 1.. = addresses.len().saturating_sub(Self::MOST_ADDRESSES) {
                listed += &format!(" and {more} more");
            }
            [name.clone(), until.strftime("%FT%TZ").to_string(), listed]
        });
        let last = match (self.names.len(), self.more_names) {
            (0, _) => Some("(none yet)".into()),
            (_, 0) => None,
            (_, more) => Some(format!("({more} more)")),
        };
        names.chain(last.map(|text| [text, String::new(), String::new()]))
    }
}
