use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use podfence_policy::{AddressSet, Block, parse_address, parse_cidr};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

#[test]
fn old_spellings_mean_what_the_api_server_takes_them_to() {
    for (text, meaning) in [
        ("10.1.1.12/24", "10.1.1.0/24"),
        ("010.001.000.0/024", "10.1.0.0/24"),
        ("::ffff:10.1.2.3/112", "10.1.0.0/16"),
        ("::ffff:a01:203/128", "10.1.2.3/32"),
        ("::ffff:0:0/96", "0.0.0.0/0"),
        ("::ffff:10.1.2.3/64", "::/64"),
        ("FD00:0000:00001::5/48", "fd00:0:1::/48"),
        ("1.2.3.4/0", "0.0.0.0/0"),
    ] {
        assert_eq!(parse_cidr(text), Ok(meaning.parse().unwrap()), "{text}");
    }
    assert_eq!(parse_address("::ffff:010.0.0.100"), Ok(Ipv4Addr::new(10, 0, 0, 100).into()));
}

#[test]
fn a_bad_cidr_names_the_wrong_part() {
    for (text, part) in [
        ("10.0.0.0", "has no prefix length"),
        ("10.0.0.0/", r#"length "" is not"#),
        ("10.0.0.0/33", r#""33" is not a number from 0 to 32"#),
        ("::/129", r#""129" is not a number from 0 to 128"#),
        ("10.0.0.0/+8", r#""+8""#),
        ("10.0.0/8", r#""10.0.0" is not an IP address"#),
        ("10.0.0.256/8", "is not an IP address"),
        ("fe80::1%eth0/64", "is not an IP address"),
        ("", "is not an IP address"),
    ] {
        let error = parse_cidr(text).unwrap_err().to_string();
        assert!(error.contains(part), "{text}: {error}");
    }
}

/// Addresses at both ends of IPv4, where stepping over a range's edge overflows.
fn address(number: u8) -> IpAddr {
    Ipv4Addr::from_bits(i32::from(number.cast_signed() >> 2).cast_unsigned()).into()
}

fn net() -> impl Strategy<Value = IpNet> {
    (any::<u8>(), prop_oneof![0..2_u8, 27..=32_u8])
        .prop_map(|(number, length)| IpNet::new(address(number), length).unwrap().trunc())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_union_holds_exactly_the_blocks_addresses_in_ranges_that_do_not_touch(blocks in vec((net(), vec(net(), 0..4)), 0..5)) {
        let blocks: Vec<_> = blocks.into_iter().map(|(cidr, except)| Block { cidr, except }).collect();
        let union = AddressSet::union(&blocks);
        for address in (0..=u8::MAX).map(address) {
            let in_union = union.ranges().iter().any(|(first, last)| (*first..=*last).contains(&address));
            prop_assert_eq!(in_union, blocks.iter().any(|block| block.contains(address)), "{}", address);
        }
        for pair in union.ranges().windows(2) {
            let (IpAddr::V4(end), IpAddr::V4(next)) = (pair[0].1, pair[1].0) else { unreachable!() };
            prop_assert!(end.to_bits() + 1 < next.to_bits());
        }
    }

    #[test]
    fn what_parses_is_canonical(text in "[0-9a-f:.]{0,12}(1\\.02\\.3\\.4)?/[0-9]{1,3}") {
        if let Ok(net) = parse_cidr(&text) {
            prop_assert_eq!(parse_cidr(&net.to_string()), Ok(net));
        }
    }
}
