//! Each shape alone, with a fresh agent.

use std::time::Instant;

use fixtures::hostile::{self, Shape, admits};
use podfence_e2e::{eventually, usage};

use crate::stage::{EMPTY, Stage, put};

/// So many namespaces, each with so many policies of a size.
type Size = (usize, usize, usize);

const SHAPES: [(&str, Shape, &[Size]); 8] = [
    ("NotIn rules", hostile::all_except, &[(4, 1, 49), (4, 1, 490)]),
    ("all except one", hostile::all_except, &[(110, 1, 1), (110, 1, 10)]),
    ("NotIn selectors", hostile::many_selectors, &[(1, 1, 900), (1, 1, 9_000), (1, 10, 9_000)]),
    ("empty sets", hostile::empty_sets, &[(1, 1, 2_499), (3, 1, 2_499), (10, 1, 2_499)]),
    ("small sets", hostile::small_sets, &[(1, 1, 250), (1, 1, 2_499), (3, 1, 2_499), (10, 1, 2_499)]),
    ("wide sets", hostile::wide_sets, &[(1, 1, 5), (1, 1, 49), (10, 1, 49)]),
    ("ports", hostile::many_ports, &[(1, 1, 2_400), (1, 1, 24_000), (10, 1, 24_000)]),
    ("empty rules", hostile::empty_rules, &[(0, 16, 77_000), (0, 16, 770_000)]),
];

pub fn growth(stage: &mut Stage) {
    println!(
        "\nshape            namespaces policies    size    rules   sets elements refused  CPU, s  peak MiB  with kernel"
    );
    for (name, shape, sizes) in SHAPES {
        for &(namespaces, count, size) in sizes {
            stage.restart();
            let (process, mut written) = (stage.agent().process.id(), Vec::new());
            let before = usage::cpu(process);
            for (tenant, number) in
                (0..namespaces.max(1)).flat_map(|tenant| (0..count).map(move |number| (tenant, number)))
            {
                let home = if namespaces == 0 { EMPTY.into() } else { format!("tenant{tenant}") };
                let id = format!("{home}/policy{number}");
                put(&stage.bed.control.api, &admits(&id, shape(size, tenant * count + number)));
                written.push(admits(&id, vec![]));
            }
            stage.settle();
            let cpu = (usage::cpu(process) - before).as_secs_f64();
            let ([rules, sets, elements], (peak, with_kernel), refused) =
                (stage.table(), stage.peak_mebibytes(), stage.faults());
            println!(
                "{name:<16} {namespaces:>10} {count:>8} {size:>7} {rules:>8} {sets:>6} {elements:>8} {refused:>7} {cpu:>7.2} {peak:>9.0} {with_kernel:>12.0}"
            );
            stage.stop();
            stage.remove(&written);
        }
    }
}

/// From the API server's answer to a write, until the agent reports the policy.
pub fn refusals(stage: &mut Stage) {
    println!("\npast a limit         size  refused after, s");
    let shapes: [(&str, Shape, usize); 5] = [
        ("rules", hostile::many_ports, 30_000),
        ("sets", hostile::all_except, 12_000),
        ("selectors", hostile::many_selectors, 12_000),
        ("elements", hostile::wide_sets, 2_400),
        ("entries", hostile::empty_rules, 770_000),
    ];
    stage.restart();
    for (name, shape, size) in shapes {
        put(&stage.bed.control.api, &admits("tenant0/policy", shape(size, 0)));
        let written = Instant::now();
        eventually(|| (stage.faults() == 1.0).then_some(()).ok_or("it is not refused"));
        println!("{name:<16} {size:>8} {:>17.2}", written.elapsed().as_secs_f64());
        stage.remove(&[admits("tenant0/policy", vec![])]);
        eventually(|| (stage.faults() == 0.0).then_some(()).ok_or("it is still there"));
    }
}
