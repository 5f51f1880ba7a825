//! A file of the CNI result cache.
#![no_main]

use std::time::SystemTime;

use agent::sources::cni_results::CniResult;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(record) = CniResult::parse(bytes, SystemTime::UNIX_EPOCH) {
        // A record without a link would never go stale.
        assert!(!record.links.is_empty() && !record.sandbox.addresses.is_empty());
        assert!(!record.sandbox.pod.to_string().contains(char::is_control));
    }
});
