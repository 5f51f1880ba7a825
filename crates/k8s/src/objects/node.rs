use std::{collections::BTreeSet, sync::Arc};

use policy::{Event, Id, Interner, Kind, parse_address, parse_cidr, parse_node_ips};
use serde::Deserialize;

use super::{Metadata, Object, Rejected};
use crate::fault::{Fault, each};

#[derive(Deserialize)]
pub struct Node {
    metadata: Metadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "a Node's spec")]
struct Spec {
    #[serde(rename = "podCIDR")]
    pod_cidr: Option<String>,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a Node's status")]
struct Status {
    addresses: Option<Vec<Address>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an address with a type")]
struct Address {
    r#type: String,
    address: String,
}

impl Object for Node {
    type Model = policy::Node;

    const KIND: Kind = Kind::Node;
    const API_VERSION: &str = "v1";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn convert(self, id: &Id) -> Result<Option<Self::Model>, Rejected<Self::Model>> {
        let Spec { pod_cidr, pod_cidrs } = self.spec.unwrap_or_default();
        let mut pod_ranges: Vec<_> =
            each("podCIDRs", pod_cidrs, |text| parse_cidr(&text).map_err(Fault::new))
                .map_err(|fault| fault.under("spec"))?;
        if let Some(text) = pod_cidr.filter(|text| pod_ranges.is_empty() && !text.is_empty()) {
            pod_ranges.push(parse_cidr(&text).map_err(|error| Fault::at("podCIDR", error).under("spec"))?);
        }

        // kubelet writes the annotation in one form, so unlike its flag that may have no spaces.
        let provided = self.metadata.annotations.and_then(|annotations| annotations.provided_node_ip);
        let provided = provided.map(|text| {
            parse_node_ips(text.split(','))
                .map_err(|error| format!("its provided-node-ip annotation is ignored: in {text:?}, {error}"))
        });
        let listed = self.status.into_iter().flat_map(|status| status.addresses).flatten();
        let ips = listed.filter(|entry| matches!(&*entry.r#type, "InternalIP" | "ExternalIP"));
        let status_addresses =
            BTreeSet::from_iter(ips.filter_map(|entry| parse_address(&entry.address).ok()));
        let mut addresses: BTreeSet<_> = provided.iter().flatten().flatten().copied().collect();
        if addresses.is_empty() {
            addresses.clone_from(&status_addresses);
        }
        let labels = self.metadata.labels.unwrap_or_default().into();
        let (uid, fault) = (self.metadata.uid.unwrap_or_default(), provided.and_then(Result::err));
        Ok(Some(policy::Node { id: id.clone(), uid, labels, pod_ranges, addresses, status_addresses, fault }))
    }

    fn event(id: Id, model: Option<Arc<Self::Model>>) -> Event {
        Event::Node(id.name, model)
    }

    fn intern(node: &mut Self::Model, interner: &mut Interner) {
        interner.labels(&mut node.labels);
    }
}
