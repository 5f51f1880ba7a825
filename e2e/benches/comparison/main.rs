//! podfence beside its peers and the floors, evaluated by real packets. `docs/performance.md` has the method.

mod chart;
mod cluster;
mod contender;
mod delays;
mod felix;
mod measure;
mod packets;
mod report;
mod shapes;
mod stage;

use std::{env, fs, path::PathBuf};

use fixtures::workload::{PODS_PER_NAMESPACE, Workload};

use crate::{cluster::Cluster, contender::Contender, report::Report};

/// The size at which the chart is drawn and the hard shapes are measured.
const USUAL: usize = 5_000;
/// Above this no peer runs, and only the start and the memory are measured.
const LARGEST_COMPARED: usize = 50_000;

fn main() {
    let sizes = env::var("BENCH_PODS").unwrap_or("500 5000 50000".into());
    let mut sizes: Vec<usize> = sizes.split_whitespace().map(fixtures::parse).collect();
    sizes.sort_unstable();
    assert!(sizes.iter().all(|pods| *pods >= 500), "BENCH_PODS has a size below 500");
    let folder = PathBuf::from(env::var_os("BENCH_OUTPUT").expect("e2e/bench.sh sets BENCH_OUTPUT"));
    let contenders = Contender::all();
    let (mut cluster, mut report) = (Cluster::new(), Report::default());
    contenders.iter().for_each(|contender| contender.prepare(&cluster));

    for pods in sizes {
        cluster.grow(Workload(pods / PODS_PER_NAMESPACE));
        for contender in contenders.iter().filter(|each| each.is_podfence() || pods <= LARGEST_COMPARED) {
            measure::all(contender, &mut cluster, &mut report.column(pods, contender.name()));
        }
        let save = |report: &Report| fs::write(folder.join("results.json"), report.json()).unwrap();
        save(&report);
        if pods == USUAL && env::var_os("BENCH_SKIP_SHAPES").is_none() {
            shapes::measure(&contenders, &mut cluster, &mut report);
        }
        for contender in contenders.iter().filter(|each| each.is_podfence()) {
            measure::relist(contender, &mut cluster, &mut report.column(pods, contender.name()));
        }
        save(&report);
    }
    fs::write(folder.join("chart.svg"), chart::draw(&report)).unwrap();
    println!("{report}\nThe JSON and the chart are in {}.", folder.display());
}
