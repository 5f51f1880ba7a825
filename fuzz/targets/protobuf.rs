//! A list or a watch of Pods.
#![no_main]

use k8s::api::offline::Follower;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut follower = Follower::default();
    if follower.list(bytes).is_ok() {
        assert!(follower.list(bytes).is_ok_and(|events| events.is_empty()));
    }
    _ = follower.watch(bytes);
});
