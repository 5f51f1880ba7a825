//! A manifest file, all the way to the table's text and to the workbench's answers.
#![no_main]

use compiler::{Settings, TABLE, compile};
use k8s::DEFAULT_NAMESPACE;
use loader::{files::Manifests, survey::Survey};
use workbench::{Addressing, Matrix, Scene, graph, lint::lint};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut manifests = Manifests::default();
    let text = match manifests.read("input".as_ref(), bytes) {
        Ok(()) => compile(&manifests.cluster(), fixtures::NODES[0].into(), Settings::default())
            .text(TABLE)
            .to_string(),
        Err(error) => error.to_string(),
    };
    assert!(!text.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{text:?}");

    let mut survey = Survey::new(DEFAULT_NAMESPACE);
    if survey.read("input".as_ref(), bytes).is_ok() {
        let inventory = survey.finish();
        let addressing = Addressing::new(&[&inventory], &[], None);
        let scene = Scene::new(&inventory, &addressing);
        let matrix = Matrix::new(&scene);
        lint(&matrix, 30000..=32767);
        graph::connections(&matrix, None, 100);
        graph::declarations(&matrix, None, 100);
    }
});
