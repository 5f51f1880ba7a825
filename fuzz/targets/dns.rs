//! One pod's DNS packets. Each has a byte for its kind, one for its sequence number, one for its length, and then its payload.
#![no_main]

use std::{
    collections::HashSet,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use compiler::dns::timeouts;
use dns::{Cache, Exchanges, Limits, Packet, Transport};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = Packet::parse(bytes);
    let (mut exchanges, mut cache) =
        (Exchanges::default(), Cache::new(timeouts().map(|(_, time)| time).collect()));
    let (mut now, mut rest) = (Instant::now(), bytes);
    cache.limits = Limits { names: 2, addresses: 4 };
    cache.set_patterns(Arc::new(["*.a.test".parse().unwrap()].into()), now);
    while let Some(([kind, sequence, length], later)) = rest.split_first_chunk()
        && let Some((payload, later)) = later.split_at_checked((*length).into())
    {
        (rest, now) = (later, now + Duration::from_secs((kind >> 4).into()));
        let ends =
            [SocketAddr::from(([10, 0, 0, 2], u16::from(kind & 8))), SocketAddr::from(([10, 0, 0, 10], 53))];
        let transport = match kind & 6 {
            0 => Transport::Udp,
            flags => Transport::Tcp { sequence: u32::from(*sequence).wrapping_sub(9), syn: flags == 6 },
        };
        let from = usize::from(kind & 1);
        let packet = Packet { source: ends[from], destination: ends[1 - from], transport, payload };
        if from == 0 {
            exchanges.sent(&packet);
            continue;
        }
        for answer in exchanges.received(&packet).into_iter().flatten() {
            for opening in cache.learn(&answer, now, now).1 {
                assert!(answer.name.as_str().ends_with(".a.test"));
                assert!(answer.addresses.iter().any(|(address, _)| *address == opening.address));
            }
            assert!(cache.size().0 <= 4 && cache.size().1 <= 8);
        }
    }
    cache.sweep(&HashSet::new(), now + Duration::from_secs(1));
    assert!(!cache.is_over_limit());
});
