//! A manifest file, all the way to the table's text and to the workbench's answers.
#![no_main]

use compiler::{Settings, TABLE, compile};
use k8s::DEFAULT_NAMESPACE;
use loader::{Loader, Manifests};
use workbench::{
    addressing::Addressing, graph, inventory::InventoryBuilder, lint::lint, matrix::Matrix,
    pod_classes::PodClasses,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut manifests = Manifests::default();
    let text = match manifests.read("input".as_ref(), bytes) {
        Ok(_) => compile(&manifests.cluster(), fixtures::NODES[0].into(), Settings::default())
            .text(TABLE)
            .to_string(),
        Err(error) => error.to_string(),
    };
    assert!(!text.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{text:?}");

    let mut builder = InventoryBuilder::new(DEFAULT_NAMESPACE);
    if builder.read("input".as_ref(), bytes).is_ok() {
        let inventory = builder.finish();
        let addressing = Addressing::new(&[&inventory], &[], None);
        let classes = PodClasses::new(&inventory, &addressing);
        let matrix = Matrix::new(&classes);
        lint(&matrix, 30000..=32767);
        graph::connections(&matrix, None, 100);
        graph::declarations(&matrix, None, 100);
    }
});
