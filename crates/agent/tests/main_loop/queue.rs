//! What waits for the loop, and in which order it is taken.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use compiler::Settings;
use dataplane::Event::Edited;
use fixtures::{model, namespace, node, pod_addresses, policy, random::World};
use k8s::{Source, Update};
use netlink::{Edit, Routes};
use podfence_agent::queue::{Batch, FEW_OBJECTS, Input, MOST_OBJECTS, Queue};
use policy::{Cluster, Event, Id, Kind, Pod, Sandbox};
use serde_json::json;
use tokio::sync::oneshot;

use crate::driver::Driver;

fn objects(events: Vec<Event>) -> Input {
    Input::Objects(Update::of(events, Instant::now()))
}

fn deletions(count: usize) -> Input {
    objects((0..count).map(|number| Event::Pod(Id::new("a", number.to_string()), None)).collect())
}

#[test]
fn merged_updates_lead_to_the_last_state() {
    let (queue, mut sent, mut taken) = (Queue::default(), Cluster::default(), Cluster::default());
    for seed in 0..100 {
        let cluster = World::new(seed).model();
        queue.push(objects(cluster.since(&sent)));
        sent = cluster;
        if seed % 4 == 3 {
            let Ok([Input::Objects(update)]) = <[_; 1]>::try_from(queue.take(Duration::ZERO).inputs) else {
                panic!()
            };
            update.events.into_iter().for_each(|event| taken.apply(event));
            assert_eq!(sent.since(&taken), [], "seed {seed}");
        }
    }
}

#[test]
fn a_version_that_has_been_replaced_is_let_go() {
    let (queue, versions) = (Queue::default(), [(); 3].map(|()| Arc::new(Pod::default())));
    versions
        .iter()
        .for_each(|pod| queue.push(objects(vec![Event::Pod(Id::new("a", "pod"), Some(pod.clone()))])));
    assert_eq!(versions.each_ref().map(Arc::strong_count), [1, 1, 2]);
}

#[test]
fn a_pause_goes_first_and_a_sandbox_overtakes_many_objects_but_not_twice_in_a_row() {
    let queue = Queue::default();
    let turn = || {
        queue.push(Input::Sandboxes(Vec::new(), Vec::new()));
        let batch = queue.take(Duration::ZERO);
        (batch.inputs.iter().any(|input| matches!(input, Input::Objects(_))), batch.is_behind)
    };
    queue.push(deletions(FEW_OBJECTS));
    assert_eq!(turn(), (true, false));
    queue.push(deletions(FEW_OBJECTS + 1));
    assert_eq!([turn(), turn()], [(false, true), (true, false)]);

    queue.push(deletions(MOST_OBJECTS));
    queue.push(Input::Pause(None, oneshot::channel().0));
    assert!(queue.is_full());
    let batch = queue.take(Duration::ZERO);
    assert!(
        matches!(batch.inputs[..], [Input::Pause(..), Input::Objects(_)])
            && batch.is_behind
            && !queue.is_full()
    );
}

#[test]
fn no_kind_of_input_piles_up() {
    let (queue, mut refused) = (Queue::default(), 0);
    for number in 0..1000_u32 {
        queue.push(Input::Routes(Routes::default()));
        queue.push(Input::Sandboxes(Vec::new(), vec![IpAddr::from(Ipv4Addr::from_bits(number % 10))]));
        queue.push(Input::SourceError(
            Source::Watch(Kind::Pod),
            (number % 2 == 1).then(|| number.to_string()),
        ));
        queue.push(Input::Dataplane(Edited(Edit::By {
            program: "nft".into(),
            process: number,
            tables: [].into(),
        })));
        let (reply, mut outcome) = oneshot::channel();
        queue.push(Input::Pause(None, reply));
        refused += usize::from(matches!(outcome.try_recv(), Ok(Err(_))));
    }
    let inputs = queue.take(Duration::ZERO).inputs;
    assert_eq!((inputs.len(), refused), (1 + 1 + 2 + 64 + 16, 1000 - 16));
    assert!(inputs.iter().any(|input| matches!(input, Input::Dataplane(Edited(Edit::Overflow)))));
    assert!(
        inputs.iter().any(|input| matches!(input, Input::Sandboxes(_, released) if released.len() == 10))
    );
    assert!(
        matches!(&inputs[..], [.., Input::SourceError(_, None), Input::SourceError(_, Some(last))] if last == "999")
    );
}

#[test]
fn a_sandbox_stays_closed_for_as_long_as_its_pod_may_be_among_the_waiting_changes() {
    let mut driver = Driver::with_source(Settings::default(), true);
    let namespaces = ["a", "b"].map(|name| namespace(name, json!({})));
    driver.go_to(&model(&[&namespaces[..], &[node(0), policy("b/p", json!({"podSelector": {}}))]].concat()));
    let sandbox = Sandbox {
        pod: Id::new("a", "new"),
        uid: "".into(),
        addresses: pod_addresses(0, 2).into(),
        // Were nothing waiting, its Pod would be overdue.
        recorded: SystemTime::now() - Duration::from_secs(30),
        links: Vec::new(),
        mac: None,
    };
    for is_behind in [true, false] {
        let inputs = vec![Input::Sandboxes(vec![sandbox.clone()], Vec::new())];
        assert!(driver.main_loop.take_batch(Batch { inputs, is_behind }).is_continue());
        let snapshot = driver.turn();
        let (_, _, endpoint) = snapshot.pods.endpoints().next().unwrap();
        assert_eq!(endpoint.egress.is_some(), is_behind);
    }
}
