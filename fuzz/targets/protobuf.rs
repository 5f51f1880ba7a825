//! A list or a watch of Pods.
#![no_main]

use k8s::watch::Replay;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut replay = Replay::default();
    if replay.list(bytes).is_ok() {
        assert!(replay.list(bytes).is_ok_and(|events| events.is_empty()));
    }
    _ = replay.watch(bytes);
});
