//! Times the commands that answer questions, on files of the benchmark's workload.

use std::{
    env,
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
    process::Command,
    time::Instant,
};

use fixtures::workload::{self, PODS_PER_NAMESPACE, Workload};
use podfence_e2e::podfence;
use serde_json::{Value, json};

const RUNS: usize = 3;

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::write(path("change.json"), workload::app_policy(0, 0, 1).to_string()).unwrap();
    let sizes = env::var("BENCH_PODS").unwrap_or("5000 50000".into());
    println!("| Pods | File | Command | Median of {RUNS}, s | Output, MB |\n|---|---|---|---|---|");
    for pods in sizes.split_whitespace().map(|size| size.parse::<usize>().unwrap()) {
        let workload = Workload(pods / PODS_PER_NAMESPACE);
        let objects = || {
            let pods =
                move |namespace| (0..PODS_PER_NAMESPACE).map(move |number| workload.pod(namespace, number).0);
            (0..workload.0).flat_map(move |namespace| pods(namespace).chain(workload::policies(namespace)))
        };
        write_documents(&path("documents.yaml"), objects());
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(objects())});
        serde_json::to_writer_pretty(BufWriter::new(File::create(path("list.json")).unwrap()), &list)
            .unwrap();
        drop(list);

        let endpoints = ["team1/app2-7d9f8c6b5d-00006", "team1/app0-7d9f8c6b5d-00004"];
        let explain = ["explain", endpoints[0], endpoints[1], "--port=8080"];
        for (file, args) in [
            ("documents.yaml", &explain[..]),
            ("list.json", &explain),
            ("documents.yaml", &["reach", "-o=json"]),
            ("list.json", &["reach", "-o=json"]),
            ("documents.yaml", &["diff", "--with=change.json"]),
            ("documents.yaml", &["lint"]),
            ("documents.yaml", &["graph"]),
        ] {
            let mut seconds = [(); RUNS].map(|()| {
                let mut command = Command::new(podfence());
                command
                    .env_clear()
                    .current_dir(&folder)
                    .args(args)
                    .args(["-f", file])
                    .stdout(File::create(path("out")).unwrap());
                let started = Instant::now();
                let output = command.output().unwrap();
                assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
                started.elapsed().as_secs_f64()
            });
            seconds.sort_by(f64::total_cmp);
            let [read, written] =
                [file, "out"].map(|name| fs::metadata(path(name)).unwrap().len() as f64 / 1e6);
            println!(
                "| {pods} | {file}, {read:.0} MB | {} | {:.2} | {written:.1} |",
                args[0],
                seconds[RUNS / 2]
            );
        }
    }
}

fn write_documents(path: &Path, objects: impl Iterator<Item = Value>) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    objects.for_each(|object| write!(file, "---\n{}", serde_saphyr::to_string(&object).unwrap()).unwrap());
}
