//! `--trusted-cidrs`

use policy::{AddressSet, Block, parse_cidr};

use super::values::entries;

/// CIDRs, less those that have `!` before them. The order does not matter.
pub fn parse(text: &str) -> Result<AddressSet, String> {
    let (mut included, mut excluded) = (Vec::new(), Vec::new());
    for entry in entries(text) {
        let (list, cidr) =
            entry.strip_prefix('!').map_or((&mut included, entry), |cidr| (&mut excluded, cidr));
        list.push((entry, parse_cidr(cidr).map_err(|cause| format!("in the entry {entry:?}, {cause}"))?));
    }
    if let ([], [(entry, _), ..]) = (&included[..], &excluded[..]) {
        return Err(format!("{entry:?} has nothing to be carved out of"));
    }
    let mut blocks = Vec::new();
    for (entry, cidr) in included {
        let block = Block { cidr, except: excluded.iter().map(|(_, hole)| *hole).collect() };
        if AddressSet::union([&block]).ranges().is_empty() {
            let culprits = excluded.iter().filter(|(_, hole)| hole.contains(&cidr) || cidr.contains(hole));
            let culprits: Vec<_> = culprits.map(|(entry, _)| format!("{entry:?}")).collect();
            return Err(format!("the whole of {entry:?} is cancelled by {}", culprits.join(" and ")));
        }
        blocks.push(block);
    }
    Ok(AddressSet::union(&blocks))
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};

    use ipnet::IpNet;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn exclusions_are_carved_out_wherever_they_stand() {
        for (text, ranges) in [
            ("", ""),
            ("10.0.0.0/8, fd00::/127", "10.0.0.0-10.255.255.255 fd00::-fd00::1"),
            ("!10.0.0.0/9 10.0.0.0/8", "10.128.0.0-10.255.255.255"),
            ("10.0.0.0/30,,!10.0.0.1/32\t!192.168.0.0/16", "10.0.0.0-10.0.0.0 10.0.0.2-10.0.0.3"),
        ] {
            let parsed: Vec<_> =
                parse(text).unwrap().ranges().iter().map(|(a, b)| format!("{a}-{b}")).collect();
            assert_eq!(parsed.join(" "), ranges);
        }
    }

    #[test]
    fn a_bad_or_cancelled_entry_is_named() {
        for (text, part) in [
            ("10.0.0.0/8,lb", r#"in the entry "lb""#),
            ("10.0.0.1", "has no prefix length"),
            ("10.0.0.0/8 ! 10.0.0.0/9", r#"in the entry "!""#),
            ("10.0.0.0/8 !!10.0.0.0/9", r#"in the entry "!!10.0.0.0/9""#),
            ("!10.0.0.0/8", "nothing to be carved out of"),
            ("10.0.0.0/8,!10.0.0.0/8", r#"the whole of "10.0.0.0/8" is cancelled by "!10.0.0.0/8""#),
            ("fd00::/8,10.1.0.0/16,!10.0.0.0/8", r#"the whole of "10.1.0.0/16""#),
            ("10.0.0.0/8,!10.0.0.0/9,!10.128.0.0/9", r#""!10.0.0.0/9" and "!10.128.0.0/9""#),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(part), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_address_is_trusted_if_an_entry_has_it_and_no_exclusion_does(entries in vec((any::<bool>(), 0..32_u8, 27..=32_u8), 1..6)) {
            let address = |host| IpAddr::V4(Ipv4Addr::new(10, 0, 0, host));
            let entries: Vec<_> = entries.into_iter().map(|(out, host, length)| (out, IpNet::new(address(host), length).unwrap())).collect();
            let has = |out: bool, address| entries.iter().any(|entry| entry.0 == out && entry.1.contains(&address));
            let kept: Vec<_> = (0..32).map(address).filter(|address| has(false, *address) && !has(true, *address)).collect();
            let survives = |(out, net): &(bool, IpNet)| *out || kept.iter().any(|address| net.contains(address));
            let text: Vec<_> = entries.iter().map(|(out, net)| format!("{}{net}", if *out { "!" } else { "" })).collect();
            let listed = |set: AddressSet| (0..32).map(address).filter(|a| set.ranges().iter().any(|(x, y)| (x..=y).contains(&a))).collect::<Vec<_>>();
            let valid = !kept.is_empty() && entries.iter().all(survives);
            prop_assert_eq!(parse(&text.join(",")).ok().map(listed), valid.then(|| kept.clone()));
        }
    }
}
