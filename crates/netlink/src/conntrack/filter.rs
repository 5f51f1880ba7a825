//! The kernel's filters for a dump, and which of them are worth their cost.
//!
//! Every dump walks the whole hash table, and a filter takes one address. It saves only the making and
//! reading of messages, which is most of the cost.

use std::{collections::HashSet, net::IpAddr};

use netlink_packet_core::DefaultNla;
use netlink_packet_netfilter::{
    NetfilterMessage,
    NetfilterProtoFamily::{IPv4, IPv6, Unspec},
    conntrack::ConntrackMessage,
};
use nft::Family;

use super::flow::{ADDRESSES, End, MARK, MARK_MASK, TUPLE_ORIGINAL, TUPLE_REPLY, field, nested};
use crate::socket::message;

const FILTER: u16 = 25;
// Inside a filter: which fields of each tuple are compared.
const ORIGINAL_FIELDS: u16 = 1;
const REPLY_FIELDS: u16 = 2;
const SOURCE_ADDRESS_FIELD: u32 = 1;
// Inside a tuple's addresses.
const V4_SOURCE: u16 = 1;
const V6_SOURCE: u16 = 3;

/// What a walk costs, in flows that could be read instead: so many for the buckets, and one for so many entries.
const BUCKETS_COST: usize = 5000;
const ENTRIES_FOR_ONE: usize = 8;

/// Which flows a dump shows, in every zone. A kernel that does not know a filter shows more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    All,
    Family(Family),
    /// For IPv6 it must come from [`super::Conntrack::filters`].
    End(End),
    /// Those that have these bits in their mark.
    Mark(u32),
}

impl Filter {
    pub(super) fn request(self) -> (NetfilterMessage, Vec<DefaultNla>) {
        let (family, attributes) = match self {
            Self::All => (None, Vec::new()),
            Self::Family(family) => (Some(family), Vec::new()),
            Self::Mark(bits) => (None, [MARK, MARK_MASK].map(|kind| field(kind, &bits.to_be_bytes())).into()),
            // The destination after DNAT is the source of the replies.
            Self::End((side, address)) => {
                let (tuple, fields) =
                    side.pick((TUPLE_ORIGINAL, ORIGINAL_FIELDS), (TUPLE_REPLY, REPLY_FIELDS));
                let source = match address {
                    IpAddr::V4(v4) => field(V4_SOURCE, &v4.octets()),
                    IpAddr::V6(v6) => field(V6_SOURCE, &v6.octets()),
                };
                let compared = nested(FILTER, &[field(fields, &SOURCE_ADDRESS_FIELD.to_ne_bytes())]);
                (Some(Family::of(address)), vec![nested(tuple, &[nested(ADDRESSES, &[source])]), compared])
            }
        };
        let family = family.map_or(Unspec, |family| family.pick(IPv4, IPv6));
        (message(family, 0, ConntrackMessage::Get(Vec::new())), attributes)
    }
}

/// How many flows each family had when all of them were last dumped.
#[derive(Clone, Copy, Default)]
pub(super) struct Sizes(pub [usize; 2]);

impl Sizes {
    fn of(self, family: Family) -> usize {
        self.0[family as usize]
    }

    fn total(self) -> usize {
        self.0.iter().sum()
    }

    fn walk(self) -> usize {
        BUCKETS_COST + self.total() / ENTRIES_FOR_ONE
    }

    /// Whether to read all of a family's flows costs more than another dump.
    pub fn is_large(self, family: Family) -> bool {
        self.of(family) > self.walk()
    }

    /// The cheapest dumps that show every flow which has one of the ends, or the mark.
    pub fn cheapest(self, ends: &HashSet<End>, mark: Option<u32>, filters_ipv6: bool) -> Vec<Filter> {
        let cost = |filters: &[Filter]| {
            let read = |filter: &Filter| match filter {
                Filter::All => self.total(),
                Filter::Family(family) => self.of(*family),
                Filter::End(_) | Filter::Mark(_) => 0,
            };
            filters.iter().map(|filter| self.walk() + read(filter)).sum::<usize>()
        };
        let cheaper = |wide: Filter, narrow: Vec<Filter>| {
            if cost(&narrow) < cost(&[wide]) { narrow } else { vec![wide] }
        };
        let of_family = |family| {
            let own = ends.iter().filter(|(_, address)| Family::of(*address) == family);
            let narrow = Vec::from_iter(own.copied().map(Filter::End));
            match family == Family::V4 || filters_ipv6 || narrow.is_empty() {
                true => cheaper(Filter::Family(family), narrow),
                false => vec![Filter::Family(family)],
            }
        };
        cheaper(
            Filter::All,
            Family::ALL.into_iter().flat_map(of_family).chain(mark.map(Filter::Mark)).collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use nft::Side;

    use super::*;

    fn sources(addresses: &[&str]) -> HashSet<End> {
        addresses.iter().map(|address| (Side::Source, address.parse().unwrap())).collect()
    }

    #[test]
    fn no_ipv6_address_goes_to_a_kernel_that_is_not_known_to_compare_them() {
        let (sizes, ends) = (Sizes([100_000, 100_000]), sources(&["fd00::1"]));
        assert_eq!(sizes.cheapest(&ends, None, false), [Filter::Family(Family::V6)]);
        assert!(matches!(sizes.cheapest(&ends, None, true)[..], [Filter::End(_)]));
    }

    #[test]
    fn one_dump_takes_the_place_of_several_that_would_cost_more() {
        let two = sources(&["10.0.0.1", "10.0.0.2"]);
        assert_eq!(Sizes([100_000, 0]).cheapest(&two, Some(1), true).len(), 3);
        assert_eq!(Sizes([100, 0]).cheapest(&two, None, true), [Filter::All]);
        let many = (0..20).map(|host| (Side::Source, [10, 0, 0, host].into())).collect();
        assert_eq!(Sizes([100_000, 0]).cheapest(&many, None, true), [Filter::All]);
        assert_eq!(Sizes([100_000, 0]).cheapest(&HashSet::new(), None, false), []);
    }
}
