//! What `podfence status` shows. Its JSON is a stable interface.

use std::{collections::BTreeMap, fmt, net::IpAddr, sync::Arc};

use engine::Profile;
use itertools::Itertools;
use jiff::Timestamp;
use policy::{Direction, Id, names::printable};
use serde::{Deserialize, Serialize};

use super::learned::Learned;
use crate::snapshot::{Snapshot, fault_line};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    Enforcing,
    Audit,
    Paused,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub version: String,
    node: String,
    pub ready: bool,
    pub awaiting: Vec<String>,
    node_addresses: Vec<IpAddr>,
    pub pods: Vec<Pod>,
    faulty_policies: Vec<FaultyPolicy>,
    closed_ranges: Vec<String>,
    pub warnings: Vec<String>,
    pub mode: Mode,
    paused_until: Option<Timestamp>,
    audited_policies: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    addresses: Vec<IpAddr>,
    ingress: Isolation,
    egress: Isolation,
    /// It is there if a domain rule selects the pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    learned: Option<Learned>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Isolation {
    /// By NetworkPolicy.
    isolated: bool,
    /// Each as `namespace/name`.
    policies: Vec<String>,
    /// In the order of evaluation.
    admin_policies: Vec<String>,
    baseline_policies: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct FaultyPolicy {
    policy: String,
    fault: String,
}

impl From<&Snapshot> for Status {
    fn from(snapshot: &Snapshot) -> Self {
        let mut pods = BTreeMap::new();
        for (address, pod, endpoint) in snapshot.pods.endpoints() {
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
                learned: Learned::of(address, snapshot),
            });
            entry.addresses.push(address);
        }
        let faults = snapshot
            .faults
            .iter()
            .map(|(id, fault)| FaultyPolicy { policy: id.to_string(), fault: fault.clone() });
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            node: snapshot.node.to_string(),
            ready: snapshot.is_ready(),
            awaiting: snapshot.awaiting.clone(),
            node_addresses: snapshot.node_addresses.clone(),
            closed_ranges: snapshot.closed_ranges.iter().map(ToString::to_string).collect(),
            warnings: snapshot.warnings.clone(),
            pods: pods.into_values().collect(),
            faulty_policies: faults.collect(),
            mode: match (snapshot.paused_until, snapshot.audit_mode) {
                (Some(_), _) => Mode::Paused,
                (None, false) => Mode::Enforcing,
                (None, true) => Mode::Audit,
            },
            paused_until: snapshot.paused_until,
            audited_policies: snapshot.audited.iter().map(Id::to_string).collect(),
        }
    }
}

impl Pod {
    fn id(&self) -> String {
        Id::new(&*self.namespace, &*self.name).to_string()
    }
}

impl Status {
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

    pub fn remarks(&self) -> impl Iterator<Item = String> {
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
            [pod.id(), pod.addresses.iter().join(","), pod.ingress.summary(), pod.egress.summary()]
        });
        write_table(f, ["POD", "ADDRESSES", "INGRESS", "EGRESS"], rows)?;
        let learned = self.pods.iter().flat_map(|pod| {
            pod.learned
                .iter()
                .flat_map(Learned::rows)
                .map(|[name, until, addresses]| [pod.id(), name, until, addresses])
        });
        write_table(f, ["POD", "DOMAIN NAME", "OPEN UNTIL", "ADDRESSES"], learned)
    }
}

/// With no rows it writes nothing.
fn write_table(
    f: &mut fmt::Formatter<'_>,
    heading: [&str; 4],
    rows: impl Iterator<Item = [String; 4]>,
) -> fmt::Result {
    let rows = rows.map(|row| row.map(|cell| printable(&cell)));
    let rows = Vec::from_iter([heading.map(String::from)].into_iter().chain(rows));
    if rows.len() == 1 {
        return Ok(());
    }
    let [a, b, c] =
        [0, 1, 2].map(|column| rows.iter().map(|row| row[column].len().min(100)).max().unwrap_or(0));
    writeln!(f)?;
    rows.iter().try_for_each(|[first, second, third, last]| {
        writeln!(f, "{}", format!("{first:a$}  {second:b$}  {third:c$}  {last}").trim_end())
    })
}
