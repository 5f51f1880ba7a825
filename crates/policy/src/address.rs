//! Addresses and blocks as Kubernetes has let people spell them, and sets of them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("{0:?} is not an IP address")]
    Address(String),
    #[error("{0:?} has no prefix length, such as /24")]
    NoPrefix(String),
    #[error("the prefix length {0:?} is not a number from 0 to {1}")]
    Prefix(String, u8),
}

/// Leading zeros are decimal, and an IPv4-mapped address means IPv4.
pub fn parse_address(text: &str) -> Result<IpAddr, AddressError> {
    Ok(parse_unmapped(text)?.to_canonical())
}

/// Reads the address as [`parse_address`] does, and masks the host bits.
pub fn parse_cidr(text: &str) -> Result<IpNet, AddressError> {
    let Some((address, prefix)) = text.split_once('/') else {
        parse_unmapped(text)?;
        return Err(AddressError::NoPrefix(text.into()));
    };
    let address = parse_unmapped(address)?;
    let net = Some(prefix)
        .filter(|prefix| prefix.bytes().all(|byte| byte.is_ascii_digit()))
        .and_then(|prefix| IpNet::new(address, prefix.parse().ok()?).ok())
        .ok_or_else(|| AddressError::Prefix(prefix.into(), if address.is_ipv4() { 32 } else { 128 }))?
        .trunc();
    // Masking leaves the mapped form intact only when the prefix is at least 96.
    Ok(match (net, net.addr().to_canonical()) {
        (IpNet::V6(_), IpAddr::V4(v4)) => Ipv4Net::new_assert(v4, net.prefix_len() - 96).into(),
        _ => net,
    })
}

fn parse_unmapped(text: &str) -> Result<IpAddr, AddressError> {
    let mut plain = String::with_capacity(text.len());
    for mut group in text.split_inclusive(['.', ':']) {
        while let [b'0', next, ..] = group.as_bytes()
            && next.is_ascii_hexdigit()
        {
            group = &group[1..];
        }
        plain.push_str(group);
    }
    plain.parse().map_err(|_| AddressError::Address(text.into()))
}

/// An `ipBlock`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub cidr: IpNet,
    pub except: Vec<IpNet>,
}

impl Block {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.cidr.contains(&address) && !self.except.iter().any(|hole| hole.contains(&address))
    }

    /// Whether it has every address of a range.
    pub fn covers(&self, range: &IpNet) -> bool {
        let overlaps = |hole: &IpNet| hole.contains(range) || range.contains(hole);
        self.cidr.contains(range) && !self.except.iter().any(overlaps)
    }

    /// Whether it has any.
    pub fn touches(&self, range: &IpNet) -> bool {
        self.ranges().iter().any(|(first, last)| *first <= range.broadcast() && range.network() <= *last)
    }

    /// What is left of the block, as inclusive ranges.
    fn ranges(&self) -> Vec<(IpAddr, IpAddr)> {
        let last = self.cidr.broadcast();
        let mut holes: Vec<_> = self.except.iter().map(|net| (net.network(), net.broadcast())).collect();
        holes.sort_unstable();
        let mut ranges = Vec::new();
        let mut next = Some(self.cidr.network());
        for (from, to) in holes {
            let Some(start) = next.filter(|start| *start <= to && from <= last) else { continue };
            if start < from {
                ranges.extend(step(from, -1).map(|end| (start, end)));
            }
            next = step(to, 1).filter(|next| *next <= last);
        }
        ranges.extend(next.map(|start| (start, last)));
        ranges
    }
}

/// The neighbouring address, if the family has one.
pub fn step(address: IpAddr, by: i8) -> Option<IpAddr> {
    Some(match address {
        IpAddr::V4(v4) => Ipv4Addr::from_bits(v4.to_bits().checked_add_signed(by.into())?).into(),
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits().checked_add_signed(by.into())?).into(),
    })
}

/// A union of blocks, as sorted inclusive ranges that neither overlap nor touch. Equal sets
/// have equal values, and the kernel refuses overlapping intervals.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AddressSet(Vec<(IpAddr, IpAddr)>);

impl AddressSet {
    pub fn union<'a>(blocks: impl IntoIterator<Item = &'a Block>) -> Self {
        let mut ranges: Vec<_> = blocks.into_iter().flat_map(Block::ranges).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|(start, end), (_, kept_end)| {
            let joins = start <= kept_end || step(*kept_end, 1) == Some(*start);
            if joins {
                *kept_end = *end.max(kept_end);
            }
            joins
        });
        Self(ranges)
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let after = self.0.partition_point(|(first, _)| *first <= address);
        self.0[..after].last().is_some_and(|(_, last)| address <= *last)
    }

    /// Whether it has every address of a range.
    pub fn covers(&self, range: &IpNet) -> bool {
        let after = self.0.partition_point(|(first, _)| *first <= range.network());
        self.0[..after].last().is_some_and(|(_, last)| range.broadcast() <= *last)
    }

    pub fn ranges(&self) -> &[(IpAddr, IpAddr)] {
        &self.0
    }
}
