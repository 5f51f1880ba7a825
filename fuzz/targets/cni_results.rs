//! A file of the CNI result cache.
#![no_main]

use std::time::SystemTime;

use agent::sources::cni_results::parse;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(result) = parse(bytes, SystemTime::UNIX_EPOCH) {
        assert!(!result.addresses.is_empty());
        assert!(!result.pod.to_string().contains(char::is_control));
    }
});
