//! A command line, one argument to a line.
#![no_main]

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    podfence::read_flags(bytes.split(|byte| *byte == b'\n').map(OsStr::from_bytes));
});
