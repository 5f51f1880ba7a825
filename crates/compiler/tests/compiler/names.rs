use fixtures::{Pod, model, namespace, policy};
use nft::{Family, Set, SetKind};
use podfence_compiler::Effect;
use serde_json::json;

use crate::node::Node;

/// Running nodes hold these names, so a change here makes an upgrade rebuild their tables.
#[test]
fn names_are_a_stored_format() {
    let rule = json!({
        "from": [{"podSelector": {"matchLabels": {"app": "web"}}}, {"ipBlock": {"cidr": "10.0.0.0/8"}}, {"ipBlock": {"cidr": "12.0.0.0/8"}}],
        "ports": [{"port": "sql"}],
    });
    let objects = [
        namespace("shop", json!({})),
        Pod::new("shop/db", 0, 2).0,
        policy("shop/db", json!({"podSelector": {}, "ingress": [rule]})),
        policy("shop/default", json!({"podSelector": {}})),
    ];
    let table = Node::new(&model(&objects)).table;
    let derived: Vec<_> = table
        .sets
        .keys()
        .chain(table.chains.keys())
        .map(|name| &**name)
        .filter(|name| name.contains('/'))
        .collect();
    assert_eq!(
        derived,
        [
            "blocks4/0a428aa84affc440b4bbc77d",
            "peers4/ade11f997859cbb9153aa1a3",
            "peers6/ade11f997859cbb9153aa1a3",
            "ports4/c5bf8fc1bee29942505e69d6",
            "ports6/c5bf8fc1bee29942505e69d6",
            "ingress/shop/db-and-1-more/b483102a41b655f313f13c16"
        ]
    );
}

#[test]
fn an_object_of_an_unknown_name_is_never_taken_to_allow() {
    let mut node = Node::new(&model(&[]));
    let mut removal = |name: &str| {
        let mut found = node.table.clone();
        found.sets.insert(name.into(), Set::new(SetKind::Addresses(Family::V4), []));
        node.compiler.desired.plan_from(Some(&found))[0].effect
    };
    // The loss of a set that allows can open nothing, so it waits for no packet.
    assert_eq!(removal("peers4/0123"), Effect::None);
    for name in ["deny_peers4/0123", "domains4/0123", "new_peers4/0123", "peers4", "other"] {
        assert!(removal(name).allows(), "{name}");
    }
}
