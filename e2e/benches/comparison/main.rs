//! podfence beside its peers and the floors, evaluated by real packets. `docs/performance.md` has the method.

mod chart;
mod cluster;
mod contender;
mod delays;
mod felix;
mod measure;
mod packets;
mod report;
mod server;
mod shapes;
mod stage;
mod table;

use std::{env, fs, path::PathBuf};

use fixtures::workload::{PODS_PER_NAMESPACE, Workload};

use crate::{
    cluster::Cluster,
    contender::Contender,
    report::{Column, Report},
};

/// The size at which the chart is drawn and the hard shapes are measured.
const USUAL: usize = 5_000;
/// Above this no peer runs, and only the start and the memory are measured.
const LARGEST_COMPARED: usize = 50_000;

type Part = fn(&Contender, &mut Cluster, &mut Column<'_>);

fn main() {
    let runs = env::var("BENCH_RUNS").map_or(3, |runs| fixtures::parse(&runs));
    let parts = env::var("BENCH_PARTS").unwrap_or("routed bridge rules shapes server relist".into());
    let has = |part: &str| parts.split_whitespace().any(|each| each == part);
    let sizes = env::var("BENCH_PODS").unwrap_or("5000 50000".into());
    let mut sizes: Vec<usize> = sizes.split_whitespace().map(fixtures::parse).collect();
    sizes.sort_unstable();
    assert!(sizes.iter().all(|pods| *pods >= 500), "BENCH_PODS has a size below 500");
    let folder = PathBuf::from(env::var_os("BENCH_OUTPUT").expect("e2e/bench.sh sets BENCH_OUTPUT"));
    let save = |report: &Report| {
        for (file, text) in [
            ("results.json", report.json()),
            ("tables.md", report.to_string()),
            ("chart.svg", chart::draw(report)),
        ] {
            fs::write(folder.join(file), text).unwrap();
        }
    };
    let contenders = Contender::all();
    let (mut cluster, mut report) = (Cluster::new(), Report::default());
    contenders.iter().for_each(|contender| contender.prepare(&cluster));

    let largest = sizes.iter().copied().rfind(|pods| *pods <= LARGEST_COMPARED);
    for pods in sizes {
        cluster.grow(Workload(pods / PODS_PER_NAMESPACE));
        let mut each =
            |report: &mut Report, runs: usize, takes_part: &dyn Fn(&Contender) -> bool, part: Part| {
                for run in 0..runs {
                    for contender in contenders.iter().filter(|each| takes_part(each)) {
                        part(contender, &mut cluster, &mut report.column(pods, contender.name(), run));
                        save(report);
                    }
                }
            };
        each(
            &mut report,
            runs,
            &|each| has("routed") && (each.is_podfence() || pods <= LARGEST_COMPARED),
            measure::all,
        );
        each(&mut report, runs, &|_| has("bridge") && pods == USUAL, measure::on_bridge);
        each(&mut report, runs, &|_| has("rules") && pods == USUAL, shapes::many_rules);
        let is_typical =
            |each: &Contender| each.is_podfence() || matches!(each, Contender::Felix { nftables: true, .. });
        each(
            &mut report,
            runs,
            &|each| has("server") && Some(pods) == largest && is_typical(each),
            server::measure,
        );
        each(&mut report, 1, &|each| has("relist") && each.is_podfence(), measure::relist);
        if has("shapes") && pods == USUAL {
            shapes::measure(&contenders, &mut cluster, runs, &mut report);
        }
        save(&report);
    }
    println!("{report}\nThese tables, the JSON and the chart are in {}.", folder.display());
}
