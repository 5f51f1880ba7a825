//! The sandboxes of the CNI results, laid over the API's pods.

use std::time::{Duration, SystemTime};

use fastrand::Rng;
use fixtures::{
    NODES, pod_addresses,
    random::{NAMESPACES, NUMBERS, World, flows},
};
use policy::{Action, Cluster, Direction, Id, Peer, Port, Sandbox, Tier};

use crate::node::{Node, packet};

/// At most one live sandbox on each of the first node's addresses, for pods that may not exist.
fn sandboxes(rng: &mut Rng) -> Vec<Sandbox> {
    let sandbox = |number: u8| {
        let pod = Id::new(NAMESPACES[rng.usize(..2)], format!("pod{}", rng.u8(..4)));
        let recorded = SystemTime::UNIX_EPOCH + Duration::from_secs(number.into());
        rng.bool().then(|| Sandbox {
            pod,
            uid: "".into(),
            addresses: pod_addresses(0, number).into(),
            recorded,
            links: Vec::new(),
            mac: None,
        })
    };
    NUMBERS.filter_map(sandbox).collect()
}

#[test]
fn any_history_of_sandboxes_and_events_ends_in_the_table_of_a_fresh_start() {
    for seed in 0..60 {
        let (mut world, mut rng) = (World::new(seed), Rng::with_seed(seed));
        let mut node = Node::new(&world.model());
        for _ in 0..8 {
            let live = sandboxes(&mut rng);
            node.engine.set_sandboxes(live.clone());
            world.step();
            node.go_to(&world.model());

            let mut fresh = Node::new(&Cluster::default());
            fresh.engine.set_sandboxes(live);
            fresh.go_to(&world.model());
            assert_eq!(node.table, fresh.table, "seed {seed}");
        }
        node.engine.set_sandboxes(vec![]);
        node.apply(vec![]);
        assert_eq!(node.table, Node::new(&world.model()).table, "seed {seed}");
    }
}

#[test]
fn an_address_from_a_cni_result_gets_its_pods_verdict_and_an_orphan_is_closed_where_a_policy_could_select_it()
{
    let (flows, mut orphaned, mut claimed) = (flows(), 0, 0);
    for seed in 0..150 {
        let (shown, live) = (World::new(seed).model(), sandboxes(&mut Rng::with_seed(seed)));
        let mut node = Node::new(&shown);
        node.engine.set_sandboxes(live.clone());
        node.apply(vec![]);

        // The cluster as it will be once every status has caught up.
        let is_shown =
            |sandbox: &Sandbox| shown.pods.get(&sandbox.pod).is_some_and(|pod| *pod.node == *NODES[0]);
        let mut later = shown.clone();
        for (id, pod) in &mut later.pods {
            let own = Vec::from_iter(live.iter().filter(|sandbox| sandbox.pod == *id && is_shown(sandbox)));
            let is_taken =
                |address: &&std::net::IpAddr| live.iter().any(|sandbox| sandbox.addresses.contains(address));
            std::sync::Arc::make_mut(pod).addresses = match &own[..] {
                [] => pod.addresses.iter().filter(|address| !is_taken(address)).copied().collect(),
                own => own.iter().flat_map(|sandbox| sandbox.addresses.clone()).collect(),
            };
        }
        for (flow, end) in flows.iter().flat_map(|flow| Direction::ALL.map(|end| (flow, end))) {
            let Some(sandbox) = live.iter().find(|sandbox| sandbox.addresses.contains(&flow.subject(end)))
            else {
                continue;
            };
            let is_orphan =
                |address| live.iter().any(|other| other.addresses.contains(address) && !is_shown(other));
            let expected = if is_shown(sandbox) {
                // As a peer an orphan meets every Deny that might name it, which the evaluator does not know of.
                if (is_orphan(&flow.source) || is_orphan(&flow.destination))
                    && shown.policies.keys().any(Id::is_cluster_scoped)
                {
                    continue;
                }
                claimed += 1;
                later.evaluate(flow)[end].passes()
            } else {
                orphaned += 1;
                let might = |policy: &policy::Policy| {
                    policy.can_deny(end)
                        && policy.subject.namespaces.matches(&shown.namespaces[&sandbox.pod.namespace].labels)
                };
                // So is one that a rule of the other end might pass, or deny by a port's name.
                let doubts = |policy: &policy::Policy| {
                    policy.rules(end.opposite()).any(|(_, rule)| {
                        let labels = &shown.namespaces[&sandbox.pod.namespace].labels;
                        let names =
                            |peer: &Peer| matches!(peer, Peer::Pods(pods) if pods.namespaces.matches(labels));
                        let by_name = end == Direction::Ingress
                            && rule.ports.iter().any(|port| matches!(port, Port::Named(_)));
                        match rule.action {
                            Action::Pass if policy.tier < Tier::Namespace => rule.peers.iter().any(names),
                            Action::Deny if by_name => {
                                rule.peers.iter().any(|peer| names(peer) || !matches!(peer, Peer::Pods(_)))
                            }
                            _ => false,
                        }
                    })
                };
                let unseen = !shown.namespaces.contains_key(&sandbox.pod.namespace);
                flow.source == flow.destination
                    || !shown.policies.values().any(|policy| unseen || might(policy) || doubts(policy))
            };
            let trace = nft::trace(|| &node.table, &format!("forward_{end}"), &packet(flow));
            assert_eq!(trace.accepted, expected, "seed {seed}: {end} of {flow:?}\n{trace}");
        }
    }
    assert!(orphaned > 10_000 && claimed > 10_000, "{orphaned} orphaned, {claimed} claimed");
}
