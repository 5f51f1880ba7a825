//! A manifest file, all the way to the table's text.
#![no_main]

use cluster::files::Manifests;
use compiler::{Settings, TABLE, compile};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut manifests = Manifests::default();
    let text = match manifests.read("input".as_ref(), bytes) {
        Ok(()) => compile(&manifests.cluster(), fixtures::NODES[0].into(), Settings::default())
            .text(TABLE)
            .to_string(),
        Err(error) => error.to_string(),
    };
    assert!(!text.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{text:?}");
});
