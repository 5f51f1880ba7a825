use std::{
    collections::{HashMap, HashSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use podfence_dns::{Answer, Cache, Exchanges, GRACE, Limits, Opening, Outcome, Packet, Patterns, Transport};
use policy::DomainPattern;

const ENDS: [SocketAddr; 2] = [SocketAddr::new(address(2), 40_000), SocketAddr::new(address(10), 53)];

const fn address(number: u16) -> IpAddr {
    IpAddr::V4(std::net::Ipv4Addr::from_bits(0xc612_0000 + number as u32))
}

/// A question for `a.test`, or with records the answer.
fn message(id: u8, records: &[(IpAddr, u32)]) -> Vec<u8> {
    let flags = if records.is_empty() { 0 } else { 0x80 };
    let mut bytes =
        [&[0, id, flags, 0, 0, 1, 0, records.len() as u8, 0, 0, 0, 0][..], b"\x01a\x04test\0\0\x01\0\x01"]
            .concat();
    for (address, ttl) in records {
        let IpAddr::V4(address) = address else { panic!() };
        bytes.extend([&[0xc0, 12, 0, 1, 0, 1][..], &ttl.to_be_bytes(), &[0, 4], &address.octets()].concat());
    }
    bytes
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u16).to_be_bytes()[..], message].concat()
}

fn packet(from: usize, transport: Transport, payload: &[u8]) -> Packet<'_> {
    Packet { source: ENDS[from], destination: ENDS[1 - from], transport, payload }
}

fn tcp(sequence: u32) -> Transport {
    Transport::Tcp { sequence, syn: false }
}

fn connected(first: u32) -> Exchanges {
    let (mut exchanges, syn) =
        (Exchanges::default(), Transport::Tcp { sequence: first.wrapping_sub(1), syn: true });
    exchanges.sent(&packet(0, syn, &[]));
    exchanges.received(&packet(1, syn, &[]));
    exchanges
}

fn answer(name: &str, addresses: &[(IpAddr, u32)]) -> Answer {
    Answer { name: name.parse().unwrap(), addresses: addresses.into() }
}

#[test]
fn segments_in_any_order_and_overlap_give_each_answer_once() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let first = 0_u32.wrapping_sub(rng.u32(..2000));
        let mut exchanges = connected(first);
        let records =
            [1, 2, 3].map(|id| Vec::from_iter((0..rng.u16(1..60)).map(|number| (address(number), id))));
        exchanges.sent(&packet(0, tcp(first), &[0, 1, 2].map(|id| framed(&message(id, &[]))).concat()));
        let bytes = [0, 1, 2].map(|id| framed(&message(id, &records[usize::from(id)]))).concat();
        let mut segments = Vec::from_iter(
            (0..bytes.len()).step_by(100).map(|at| at..bytes.len().min(at + rng.usize(100..300))),
        );
        segments.extend_from_within(..segments.len() / 3);
        rng.shuffle(&mut segments);
        let answers = segments.into_iter().flat_map(|range| {
            exchanges.received(&packet(1, tcp(first.wrapping_add(range.start as u32)), &bytes[range]))
        });
        assert_eq!(Vec::from_iter(answers), records.map(|each| Ok(answer("a.test", &each))), "seed {seed}");
        assert_eq!(exchanges.stream_bytes(), 0);
    }
}

#[test]
fn a_stream_is_read_only_from_its_start_and_only_while_it_is_dns() {
    let (question, response) = (framed(&message(1, &[])), framed(&message(1, &[(address(1), 5)])));
    let opens = |mut exchanges: Exchanges, before: &[u8]| {
        exchanges.sent(&packet(0, tcp(0), &question));
        exchanges.received(&packet(1, tcp(0), &[before, &response].concat())).iter().any(Result::is_ok)
    };
    assert!(opens(connected(0), &[]));
    assert!(!opens(Exchanges::default(), &[]) && !opens(connected(0), &framed(b"TP/1.1 200 OK")));
}

#[test]
fn answers_that_a_pod_put_into_its_question_and_special_addresses_open_nothing() {
    let exchange = |question: &[u8], records: &[(IpAddr, u32)]| {
        let mut exchanges = Exchanges::default();
        exchanges.sent(&packet(0, Transport::Udp, question));
        [(); 2].map(|()| exchanges.received(&packet(1, Transport::Udp, &message(1, records))).remove(0))
    };
    let special =
        ["0.0.0.0", "127.0.0.1", "224.0.0.1", "255.255.255.255"].map(|text| (text.parse().unwrap(), 5));
    assert_eq!(
        exchange(&message(1, &[]), &[&special[..], &[(address(1), u32::MAX)]].concat()),
        [Ok(answer("a.test", &[(address(1), 0)])), Err(Outcome::Unasked)]
    );
    let mut planted = message(1, &[(address(1), 5)]);
    planted[2] = 0;
    assert_eq!(exchange(&planted, &[(address(1), 5)])[0], Err(Outcome::Unasked));
}

fn patterns(texts: &[&str]) -> Patterns {
    Arc::new(texts.iter().map(|text| text.parse().unwrap()).collect())
}

fn cache(texts: &[&str], now: Instant) -> Cache {
    let mut cache = Cache::new((0..16).map(|step| Duration::from_secs((26 << step) + 3)).collect());
    cache.set_patterns(patterns(texts), now);
    cache
}

/// Follows what a kernel would hold, under random answers, edits, losses and sweeps.
#[test]
fn an_address_is_open_for_its_time_and_closed_by_twice_that_whatever_happens_meanwhile() {
    const NAMES: [&str; 4] = ["a.one.test", "b.one.test", "a.b.one.test", "a.two.test"];
    const PATTERNS: [&str; 4] = ["a.one.test", "*.one.test", "*.b.one.test", "*.two.test"];
    for seed in 0..100 {
        let (mut rng, mut now) = (Rng::with_seed(seed), Instant::now());
        let (mut cache, mut answers) = (cache(&[], now), Vec::new());
        let mut kernel = HashMap::<(IpAddr, DomainPattern), Instant>::new();
        for _ in 0..200 {
            let (openings, lost) = match rng.u8(..10) {
                0 => cache.set_patterns(
                    patterns(&Vec::from_iter(PATTERNS.into_iter().filter(|_| rng.bool()))),
                    now,
                ),
                1 => {
                    kernel.retain(|_, _| rng.bool());
                    (cache.restore(|_, _| true, now), Vec::new())
                }
                2 => (Vec::new(), cache.sweep(&HashSet::new(), now)),
                _ => {
                    let ttl = rng.choice([0, 5, 24, 30, 300, 3600]).unwrap();
                    let given = answer(rng.choice(NAMES).unwrap(), &[(address(rng.u16(..3)), ttl)]);
                    answers.push((given.clone(), now, Duration::from_secs(ttl.into()) + GRACE));
                    (cache.learn(&given, now, now).1, Vec::new())
                }
            };
            for Opening { address, pattern, timeout } in openings {
                kernel.extend(timeout.map(|timeout| ((address, pattern), now + timeout)));
            }
            lost.iter().for_each(|key| _ = kernel.remove(key));
            now += Duration::from_millis(rng.u64(..40_000));
            for (site, pattern) in
                (0..3).flat_map(|site| PATTERNS.map(|each| (address(site), each.parse().unwrap())))
            {
                let is_covered = |factor: u32| {
                    cache.patterns().contains(&pattern)
                        && answers.iter().any(|(given, at, time)| {
                            given.addresses[0].0 == site
                                && DomainPattern::matches(&pattern, &given.name)
                                && now <= *at + factor * *time
                        })
                };
                let is_open = kernel.get(&(site, pattern.clone())).is_some_and(|until| *until > now);
                assert!(
                    if is_open { is_covered(2) } else { !is_covered(1) },
                    "seed {seed}: {site} {pattern} {is_open}"
                );
            }
        }
    }
}

#[test]
fn a_repeated_answer_opens_its_address_again_but_shortens_no_adopted_time() {
    let now = Instant::now();
    let mut cache = cache(&["b.a.test", "*.a.test"], now);
    cache.adopt(address(1), &"b.a.test".parse().unwrap(), now + Duration::from_secs(400), now);
    let mut opened = |ttl| {
        let openings = cache.learn(&answer("b.a.test", &[(address(1), ttl)]), now, now).1;
        Vec::from_iter(openings.iter().map(|each| format!("{} {:?}", each.pattern, each.timeout.unwrap())))
    };
    assert_eq!(opened(0), ["*.a.test 211s"]);
    assert_eq!([opened(300), opened(300), opened(0)], [["*.a.test 419s", "b.a.test 419s"]; 3]);
}

#[test]
fn an_expired_address_is_kept_for_its_connection_and_no_longer() {
    let now = Instant::now();
    let (mut cache, later) = (cache(&["*.a.test"], now), now + 3 * GRACE);
    cache.learn(&answer("first.a.test", &[(address(1), 0), (address(2), 0)]), now, now);
    (0..100).for_each(|number| {
        _ = cache.learn(&answer(&format!("{number}.b.test"), &[(address(1), 0)]), now, now)
    });
    let pattern: DomainPattern = "*.a.test".parse().unwrap();
    assert_eq!(cache.sweep(&[address(1)].into(), later), [(address(2), pattern.clone())]);
    assert_eq!((cache.patterns_of(address(1)), cache.size()), (std::slice::from_ref(&pattern), (5, 5)));
    assert_eq!((cache.sweep(&HashSet::new(), later), cache.size()), (vec![(address(1), pattern)], (0, 0)));
}

#[test]
fn names_that_no_rule_matches_leave_room_and_are_dropped_first() {
    let now = Instant::now();
    let mut cache = cache(&["*.a.test"], now);
    cache.limits = Limits::among(1000);
    let mut fill = |parent: &str| {
        let given = (0..1000).map(|number| answer(&format!("{number}.{parent}"), &[(address(number), 300)]));
        given.filter(|each| cache.learn(each, now, now).0 == Outcome::Opened).count()
    };
    assert_eq!([fill("b.test"), fill("a.test")], [0, 128]);
    assert_eq!(cache.size(), (512, 512));
    assert_eq!(cache.sweep(&HashSet::new(), now + GRACE), []);
    assert_eq!((cache.size(), cache.learned(now).len()), ((256, 256), 128));
}
