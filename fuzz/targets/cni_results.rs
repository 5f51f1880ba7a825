//! A file of the CNI result cache.
#![no_main]

use std::time::SystemTime;

use agent::sources::cni_results::CniResult;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(result) = CniResult::parse(bytes, SystemTime::UNIX_EPOCH) {
        // A result without a link would never go stale.
        assert!(!result.links.is_empty() && !result.sandbox.addresses.is_empty());
        assert!(!result.sandbox.pod.to_string().contains(char::is_control));
    }
});
