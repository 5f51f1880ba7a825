//! Malformed replies, of the kinds that fuzzing has found.

use std::net::Ipv4Addr;

use nft::{Element, Match, Op, Rule, Verdict};
use podfence_netlink::fuzzing::{decode, encode};

#[test]
fn no_wrong_length_in_an_element_or_a_rule_is_a_panic() {
    let element = (Element::Address(Ipv4Addr::LOCALHOST.into()), Some(Verdict::Jump("chain".into())));
    let rule = Rule::new([Match::Established], Verdict::Accept);
    let ops = [Op::AddElements("map".into(), vec![element]), Op::Rewrite("chain".into(), vec![rule])];
    let messages = Vec::from_iter(ops.iter().flat_map(encode));
    assert_eq!(messages.len(), 3);
    for message in messages {
        for (at, byte) in (0..message.len()).flat_map(|at| [0, 1, 4, 0xff].map(|byte| (at, byte))) {
            let mut spoilt = message.clone();
            spoilt[at] = byte;
            assert!(std::panic::catch_unwind(|| decode(&spoilt)).is_ok(), "byte {at} set to {byte}");
        }
    }
}
