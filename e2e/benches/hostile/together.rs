//! Many tenants at once, who keep replacing their policies, beside one whose changes are timed.

use std::{
    collections::BTreeSet,
    env, thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use fixtures::{
    Pod,
    hostile::{self, Shape, admits},
};
use podfence_e2e::{Api, path::Path, samples::percentile};
use serde_json::{Value, json};

use crate::stage::{EMPTY, Stage, TENANTS, put};

/// Longer than the period of the read-back.
const LEAST_TIME: Duration = Duration::from_secs(75);
const PACE: Duration = Duration::from_millis(100);
const PORT: u16 = 7000;

/// So many namespaces, each with a policy of a size.
const SHAPES: [(Shape, usize, usize); 8] = [
    (hostile::all_except, 110, 1),
    (hostile::all_except, 4, 49),
    (hostile::many_selectors, 1, 9_000),
    (hostile::empty_sets, 4, 2_499),
    (hostile::small_sets, 4, 2_499),
    (hostile::wide_sets, 4, 49),
    (hostile::many_ports, 1, 12_000),
    (hostile::many_ports, 1, 30_000),
];

pub fn all_shapes(stage: &mut Stage) {
    run(stage, "all shapes at once", |api, round, written| {
        let each =
            SHAPES.iter().flat_map(|&(shape, namespaces, size)| (0..namespaces).map(move |_| (shape, size)));
        for (tenant, (shape, size)) in each.enumerate() {
            write(api, format!("tenant{tenant}/policy"), shape(size, 201 * round + tenant), written);
        }
        for number in (0..16).filter(|_| round == 0) {
            write(api, format!("{EMPTY}/policy{number}"), hostile::empty_rules(770_000, 0), written);
        }
    });
}

pub fn random(stage: &mut Stage) {
    let seed = env::var("BENCH_SEED").map_or(0, |seed| fixtures::parse(&seed));
    let mut rng = Rng::with_seed(seed);
    run(stage, &format!("random policies near the limits, seed {seed}"), |api, _, written| {
        let mut policy = admits(
            &format!("tenant{}/policy{}", rng.usize(..8), rng.u8(..2)),
            hostile::near_the_limits(&mut rng, 1),
        );
        let id = format!(
            "{}/{}",
            policy["metadata"]["namespace"].as_str().unwrap(),
            policy["metadata"]["name"].as_str().unwrap()
        );
        if rng.u8(..5) == 0 {
            policy["metadata"]["annotations"] = json!({"podfence/audit": "true"});
        }
        // Two shapes together may be more than the API server takes.
        if api
            .try_request("PUT", &Api::path(&policy), &policy)
            .or_else(|_| api.try_request("POST", &podfence_e2e::collection(&policy), &policy))
            .is_ok()
        {
            written.insert(id);
        }
        thread::sleep(5 * PACE);
    });
}

fn write(api: &Api, id: String, rules: Vec<Value>, written: &mut BTreeSet<String>) {
    put(api, &admits(&id, rules));
    written.insert(id);
}

/// `round` writes some policies, and notes their ids.
fn run(stage: &mut Stage, title: &str, mut round: impl FnMut(&Api, usize, &mut BTreeSet<String>) + Send) {
    stage.restart();
    let (api, started) = (stage.client(), Instant::now());
    let mut bystander = Bystander::new(stage);
    let (rounds, written) = thread::scope(|scope| {
        let tenants = scope.spawn(move || {
            let (mut rounds, mut written) = (0, BTreeSet::new());
            while rounds < 3 || started.elapsed() < LEAST_TIME {
                round(&api, rounds, &mut written);
                rounds += 1;
            }
            (rounds, written)
        });
        while !tenants.is_finished() || stage.agent().metric("podfence_loading_namespaces") > 0.0 {
            bystander.change(stage);
        }
        tenants.join().unwrap()
    });
    stage.settle();

    let ([rules, sets, elements], (peak, with_kernel)) = (stage.table(), stage.peak_mebibytes());
    println!("\n{title}: {rounds} rounds in {:.0} s", started.elapsed().as_secs_f64());
    println!(
        "{rules} rules, {sets} sets, {elements} elements; {} of {} policies refused",
        stage.faults(),
        written.len()
    );
    println!("never killed; at the peak {peak:.0} MiB resident, and {with_kernel:.0} MiB with the kernel's");
    bystander.report();

    stage.stop();
    let restarted = Instant::now();
    stage.start();
    let (peak, with_kernel) = stage.peak_mebibytes();
    println!(
        "a restart: at rest after {:.1} s; {peak:.0} MiB, and {with_kernel:.0} MiB at the peak so far",
        restarted.elapsed().as_secs_f64()
    );
    stage.stop();
    stage.remove(&Vec::from_iter(written.iter().map(|id| admits(id, vec![]))));
}

/// It starts a pod, closes the pod's port, opens it again, and deletes the pod.
struct Bystander {
    pods: usize,
    /// For each kind of change, the seconds from before the API write to the first packet that obeys it.
    delays: [(&'static str, Vec<f64>); 3],
}

impl Bystander {
    fn new(stage: &mut Stage) -> Self {
        stage.bed.control.api.apply(&Self::policy(PORT));
        Self { pods: 0, delays: ["new pod", "denial", "permission"].map(|kind| (kind, Vec::new())) }
    }

    fn policy(port: u16) -> Value {
        admits("bystander/policy", vec![json!({"ports": [{"protocol": "UDP", "port": port}]})])
    }

    fn change(&mut self, Stage { bed, node, .. }: &mut Stage) {
        self.pods += 1;
        let number = (TENANTS + 2 + self.pods % 100) as u8;
        let (sandbox, pod) =
            (bed.wire(*node, number), Pod::new(&format!("bystander/pod{}", self.pods), *node, number).0);
        let path = Path::new(&bed.outside, &sandbox, PORT);
        let (api, prober) = (&bed.control.api, path.prober());
        assert!(!prober.passes(), "the pod is open before it exists");
        let changes: [(&dyn Fn(), bool); 3] = [
            (&|| api.create(&pod), true),
            (&|| put(api, &Self::policy(PORT + 1)), false),
            (&|| put(api, &Self::policy(PORT)), true),
        ];
        for ((_, delays), (change, passes)) in self.delays.iter_mut().zip(changes) {
            thread::sleep(PACE);
            let started = Instant::now();
            change();
            delays.push(
                (prober.await_verdict(passes).expect("the change is not obeyed") - started).as_secs_f64(),
            );
        }
        api.remove(&pod);
        bed.tear_down(*node, &sandbox);
    }

    fn report(&mut self) {
        println!("the bystander, s  samples  median     p90  slowest");
        for (kind, delays) in &mut self.delays {
            let slowest = delays.iter().copied().fold(0.0, f64::max);
            let [median, p90] = [50, 90].map(|rank| percentile(delays, rank));
            println!("{kind:<17} {:>7} {median:>7.2} {p90:>7.2} {slowest:>8.2}", delays.len());
        }
    }
}
