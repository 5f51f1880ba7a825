//! What tenants can cost an agent that has the chart's memory limit. `docs/performance.md` has the method.

mod alone;
mod stage;
mod together;

use std::env;

use stage::Stage;

fn main() {
    let parts = env::var("BENCH_HOSTILE").unwrap_or_else(|_| "growth refusals random together".into());
    let mut stage = Stage::new();
    for part in parts.split_whitespace() {
        match part {
            "growth" => alone::growth(&mut stage),
            "refusals" => alone::refusals(&mut stage),
            "random" => together::random(&mut stage),
            "together" => together::all_shapes(&mut stage),
            other => panic!("BENCH_HOSTILE has no part {other:?}"),
        }
    }
}
