//! `podfence status`, and the report that the agent sends it. Its JSON is a stable interface.

mod all_nodes;

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Write},
    net::IpAddr,
    path::Path,
    sync::Arc,
};

use compiler::Compiler;
use engine::{Engine, Profile};
use jiff::Timestamp;
use policy::{Direction, Id};
use serde::{Deserialize, Serialize};

use crate::{
    flags::{Output, Report, RunDir, Switch},
    fleet, runtime, socket,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Report,
    /// Ask every node, through the API server
    #[arg(long, env = "PODFENCE_ALL_NODES", switch = ())]
    all_nodes: bool,
    #[command(flatten)]
    run_dir: RunDir,
    #[command(flatten)]
    fleet: fleet::Flags,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    #[default]
    Enforcing,
    Audit,
    Paused,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    version: String,
    node: String,
    pub ready: bool,
    pub awaiting: Vec<String>,
    node_addresses: Vec<IpAddr>,
    pods: Vec<Pod>,
    faulty_policies: Vec<FaultyPolicy>,
    // An older agent sends none of these.
    #[serde(default)]
    closed_ranges: Vec<String>,
    #[serde(default)]
    pub warnings: Vec<String>,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    paused_until: Option<Timestamp>,
    #[serde(default)]
    audited_policies: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Pod {
    namespace: String,
    name: String,
    addresses: Vec<IpAddr>,
    ingress: Isolation,
    egress: Isolation,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Isolation {
    /// By NetworkPolicy.
    isolated: bool,
    /// Each as `namespace/name`.
    policies: Vec<String>,
    /// In the order in which they judge.
    #[serde(default)]
    admin_policies: Vec<String>,
    #[serde(default)]
    baseline_policies: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct FaultyPolicy {
    policy: String,
    fault: String,
}

impl Status {
    pub fn ask(run_dir: &Path) -> anyhow::Result<Self> {
        Ok(serde_json::from_str(&socket::ask(run_dir, socket::STATUS)?)?)
    }

    pub fn new(
        node: &str,
        engine: &Engine,
        compiler: &Compiler,
        awaited: &str,
        warnings: Vec<String>,
        paused_until: Option<Timestamp>,
    ) -> Self {
        let mut pods = BTreeMap::new();
        for (address, pod, endpoint) in engine.endpoints() {
            let names = |profiles: &[Arc<Profile>]| {
                profiles.iter().flat_map(|profile| &profile.policies).map(Id::to_string).collect()
            };
            let isolation = |direction: Direction| {
                let tiers = endpoint[direction].clone().unwrap_or_default();
                Isolation {
                    isolated: tiers.isolating.is_some(),
                    policies: names(tiers.isolating.as_slice()),
                    admin_policies: names(&tiers.admin),
                    baseline_policies: names(&tiers.baseline),
                }
            };
            let entry = pods.entry(&pod.id).or_insert_with(|| Pod {
                namespace: pod.id.namespace.to_string(),
                name: pod.id.name.to_string(),
                addresses: Vec::new(),
                ingress: isolation(Direction::Ingress),
                egress: isolation(Direction::Egress),
            });
            entry.addresses.push(address);
        }
        let faults = engine
            .faults()
            .into_iter()
            .map(|(id, fault)| FaultyPolicy { policy: id.to_string(), fault: fault.into() });
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            node: node.into(),
            ready: awaited.is_empty(),
            awaiting: awaited.lines().map(String::from).collect(),
            node_addresses: compiler.node_addresses().into(),
            closed_ranges: compiler.closed_ranges().iter().map(ToString::to_string).collect(),
            warnings,
            pods: pods.into_values().collect(),
            faulty_policies: faults.collect(),
            mode: match (paused_until, compiler.settings().mode) {
                (Some(_), _) => Mode::Paused,
                (None, compiler::Mode::Enforce) => Mode::Enforcing,
                (None, _) => Mode::Audit,
            },
            paused_until,
            audited_policies: engine.audited().iter().map(Id::to_string).collect(),
        }
    }

    pub fn state(&self) -> String {
        match (self.paused_until, self.mode, self.ready) {
            (Some(until), ..) => format!("PAUSED until {}, so nothing is denied", until.strftime("%FT%TZ")),
            (None, Mode::Enforcing, true) => "enforcing".into(),
            (None, _, true) => "IN AUDIT MODE, so nothing is denied".into(),
            (None, _, false) => "NOT READY, so the table may differ from this".into(),
        }
    }

    pub fn heading(&self) -> String {
        printable(&format!("podfence {} on {}: {}", self.version, self.node, self.state()))
    }

    /// A line for each policy that is not enforced as written.
    pub fn shortfalls(&self) -> impl Iterator<Item = String> {
        let faulty = self.faulty_policies.iter().map(|FaultyPolicy { policy, fault }| {
            match self.audited_policies.contains(policy) {
                true => format!("{policy} would fail closed: {fault}"),
                false => fault_line(policy, fault),
            }
        });
        let audited =
            self.audited_policies.iter().map(|policy| format!("{policy} is audited, and NOT ENFORCED"));
        faulty.chain(audited).map(|line| printable(&line))
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let [awaiting, warnings] =
            [&self.awaiting, &self.warnings].map(|lines| lines.iter().map(|line| printable(line)));
        awaiting.chain(self.shortfalls()).chain(warnings)
    }
}

impl Isolation {
    /// The tiers from left to right, such as `admin:tenants > shop/db`.
    fn summary(&self) -> String {
        let tier = |name: &str, policies: &[String]| {
            (!policies.is_empty()).then(|| format!("{name}{}", policies.join(",")))
        };
        let last = match self.isolated {
            true => tier("", &self.policies).unwrap_or("closed".into()),
            false => tier("baseline:", &self.baseline_policies).unwrap_or("open".into()),
        };
        tier("admin:", &self.admin_policies).map_or(last.clone(), |admin| format!("{admin} > {last}"))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.heading())?;
        self.remarks().try_for_each(|line| writeln!(f, "  {line}"))?;
        if !self.closed_ranges.is_empty() {
            writeln!(f, "  new pods are closed in {}", self.closed_ranges.join(", "))?;
        }
        if self.pods.is_empty() {
            return writeln!(f, "\nNo pod of this node has an address on the pod network.");
        }
        let rows = self.pods.iter().map(|pod| {
            let addresses: Vec<_> = pod.addresses.iter().map(IpAddr::to_string).collect();
            [
                Id::new(&*pod.namespace, &*pod.name).to_string(),
                addresses.join(","),
                pod.ingress.summary(),
                pod.egress.summary(),
            ]
        });
        let rows: Vec<_> =
            [["POD", "ADDRESSES", "INGRESS", "EGRESS"].map(String::from)].into_iter().chain(rows).collect();
        let [a, b, c] =
            [0, 1, 2].map(|column| rows.iter().map(|row| row[column].len().min(100)).max().unwrap_or(0));
        writeln!(f)?;
        rows.iter().try_for_each(|[pod, addresses, ingress, egress]| {
            writeln!(f, "{pod:a$}  {addresses:b$}  {ingress:c$}  {egress}")
        })
    }
}

/// Only a NetworkPolicy's name has a namespace.
pub fn fault_line(policy: &str, fault: &str) -> String {
    format!("{policy} {}: {fault}", if policy.contains('/') { "allows nothing" } else { "fails closed" })
}

/// Text from the cluster or another program, with nothing in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if args.all_nodes {
        return runtime::block_on(all_nodes::run(args));
    }
    let status = Status::ask(&args.run_dir.run_dir)?;
    match args.output.output {
        Output::Text => write!(io::stdout(), "{status}")?,
        Output::Json => writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&status)?)?,
    }
    Ok(())
}
