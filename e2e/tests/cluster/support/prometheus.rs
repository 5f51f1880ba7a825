//! A Prometheus server that scrapes both agents.

use podfence_e2e::Process;

use super::{
    await_eq,
    command::{background, json, output},
    objects::{items, text},
};

pub struct Prometheus {
    _process: Process,
}

impl Prometheus {
    /// Returns once it has scraped both. `name` is that of a new folder for its data.
    pub fn start(name: &str) -> Self {
        let _process = background(&format!(
            "prometheus --config.file e2e/cluster/config/prometheus.yaml
            --storage.tsdb.path target/cluster/state/{name}"
        ));
        let prometheus = Self { _process };
        await_eq(60, || prometheus.query("up"), ["node-1=1", "node-2=1"]);
        prometheus
    }

    /// Gives `NODE=VALUE` for each series, and nothing if the query fails.
    pub fn query(&self, query: &str) -> Vec<String> {
        let curl = "curl -fsS --max-time 5 http://127.0.0.1:9090/api/v1/query --data-urlencode";
        let Ok(answer) = output(curl, &[&format!("query={query}")]) else { return Vec::new() };
        let mut series: Vec<_> = items(&json(&answer)["data"]["result"])
            .iter()
            .map(|it| {
                format!("{}={}", it["metric"]["node"].as_str().unwrap_or_default(), text(&it["value"][1]))
            })
            .collect();
        series.sort();
        series
    }
}
