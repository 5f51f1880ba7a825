//! A datagram from the kernel.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| netlink::fuzzing::decode(bytes));
