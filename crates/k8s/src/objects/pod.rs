pub(super) mod protobuf;

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use jiff::Timestamp;
use policy::{Event, Id, Interner, Kind, Name, NamedPort, Phase, Precedence, Protocol, parse_address};
use serde::Deserialize;

use super::{Metadata, Object, Rejected};
use crate::fault::{Fault, each};

/// Every node holds every pod, and the API server takes one with 100,000 labels.
const MOST_LABELS: usize = 256;
const MOST_NAMED_PORTS: usize = 256;
/// A kind and a name. The API server does not check those of an owner.
const LONGEST_WORKLOAD: usize = 63 + 1 + 253;
const SANDBOX_CONDITION: &str = "PodReadyToStartContainers";

#[derive(Deserialize)]
pub struct Pod {
    metadata: Metadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a Pod's spec")]
struct Spec {
    node_name: Option<Name>,
    host_network: Option<bool>,
    containers: Option<Vec<Container>>,
    init_containers: Option<Vec<Container>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a container")]
struct Container {
    ports: Option<Vec<ContainerPort>>,
    restart_policy: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a container port")]
struct ContainerPort {
    name: Option<Name>,
    protocol: Option<Protocol>,
    container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a Pod's status")]
struct Status {
    phase: Option<String>,
    #[serde(rename = "podIP")]
    pod_ip: Option<String>,
    #[serde(rename = "podIPs")]
    pod_ips: Option<Vec<PodIp>>,
    start_time: Option<Time>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an entry such as `ip: 10.0.0.1`")]
struct PodIp {
    ip: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a condition")]
struct Condition {
    r#type: Option<String>,
    last_transition_time: Option<Time>,
}

/// Unix seconds. A time only breaks ties, so one that is out of range must not cost the pod its isolation.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(from = "String")]
pub struct Time(pub u32);

impl From<i64> for Time {
    fn from(seconds: i64) -> Self {
        Self(seconds.try_into().unwrap_or_default())
    }
}

impl From<String> for Time {
    fn from(text: String) -> Self {
        text.parse().map_or(0, Timestamp::as_second).into()
    }
}

/// Why the agent keeps neither the labels nor the ports of a pod.
pub fn past_a_limit(pod: &policy::Pod) -> Option<Fault> {
    match (pod.labels.iter().count(), pod.ports.len()) {
        (..=MOST_LABELS, ..=MOST_NAMED_PORTS) => None,
        (..=MOST_LABELS, _) => Some(Fault::new(format!("it has more than {MOST_NAMED_PORTS} named ports"))),
        _ => Some(Fault::new(format!("it has more than {MOST_LABELS} labels"))),
    }
}

impl Object for Pod {
    type Model = policy::Pod;

    const KIND: Kind = Kind::Pod;
    const API_VERSION: &str = "v1";
    const NAMESPACED: bool = true;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn convert(self, id: &Id) -> Result<Option<Self::Model>, Rejected<Self::Model>> {
        let (spec, status) = (self.spec.unwrap_or_default(), self.status.unwrap_or_default());
        let phase = match status.phase.as_deref() {
            Some("Succeeded" | "Failed" | "Completed") => return Ok(None),
            Some("Running") => Phase::Running,
            Some("Pending") | None => Phase::Pending,
            Some(_) => Phase::Unknown,
        };
        if spec.host_network == Some(true) {
            return Ok(None);
        }
        let addresses = addresses(status.pod_ip, status.pod_ips).map_err(|fault| fault.under("status"))?;
        // A pod with a node may have an address that only the runtime knows so far.
        if addresses.is_empty() && spec.node_name.is_none() {
            return Ok(None);
        }
        let sandbox = (status.conditions.iter().flatten())
            .find(|condition| condition.r#type.as_deref() == Some(SANDBOX_CONDITION));
        let workload = self.metadata.workload().unwrap_or_default();
        let mirrored = self.metadata.annotations.and_then(|annotations| annotations.mirror_of);
        Ok(Some(policy::Pod {
            id: id.clone(),
            node: spec.node_name.unwrap_or_default(),
            workload,
            labels: self.metadata.labels.unwrap_or_default().into(),
            phase,
            addresses: addresses.into_iter().collect(),
            ports: Vec::from_iter(named_ports(spec.containers, spec.init_containers)).into(),
            precedence: Precedence {
                recorded: None,
                not_terminating: self.metadata.deletion_timestamp.is_none(),
                sandbox_changed: sandbox
                    .and_then(|condition| condition.last_transition_time)
                    .unwrap_or_default()
                    .0,
                started: status.start_time.unwrap_or_default().0,
                uid: mirrored.or(self.metadata.uid).as_deref().unwrap_or_default().into(),
            },
        }))
    }

    /// Past a limit its labels and ports count as not known.
    fn convert_within_limits(self, id: &Id) -> Result<Option<Self::Model>, Rejected<Self::Model>> {
        let Some(mut pod) = self.convert(id)? else { return Ok(None) };
        if pod.workload.len() > LONGEST_WORKLOAD {
            pod.workload = Name::new();
        }
        let Some(fault) = past_a_limit(&pod) else { return Ok(Some(pod)) };
        let (labels, ports) = Default::default();
        Err(Rejected {
            fault,
            fallback: Some(policy::Pod { labels, ports, phase: Phase::Orphaned, ..pod }.into()),
        })
    }

    fn event(id: Id, model: Option<Arc<Self::Model>>) -> Event {
        Event::Pod(id, model)
    }

    fn intern(pod: &mut Self::Model, interner: &mut Interner) {
        interner.pod(pod);
    }
}

fn addresses(first: Option<String>, all: Option<Vec<PodIp>>) -> Result<BTreeSet<IpAddr>, Fault> {
    let mut addresses: BTreeSet<_> =
        each("podIPs", all, |entry| parse_address(&entry.ip).map_err(|error| Fault::at("ip", error)))?;
    if let Some(text) = first.filter(|text| !text.is_empty()) {
        addresses.insert(parse_address(&text).map_err(|error| Fault::at("podIP", error))?);
    }
    Ok(addresses)
}

/// Of the init containers only sidecars count, since the others have ended before any traffic.
fn named_ports(
    containers: Option<Vec<Container>>,
    init: Option<Vec<Container>>,
) -> BTreeSet<(NamedPort, u16)> {
    let sidecars =
        init.into_iter().flatten().filter(|container| container.restart_policy.as_deref() == Some("Always"));
    let ports =
        containers.into_iter().flatten().chain(sidecars).flat_map(|container| container.ports).flatten();
    ports
        .filter_map(|port| {
            let name = NamedPort { protocol: port.protocol.unwrap_or_default(), name: port.name? };
            Some((name, port.container_port))
        })
        .collect()
}
