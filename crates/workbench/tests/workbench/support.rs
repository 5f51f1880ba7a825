use std::path::Path;

use fixtures::random::World;
use k8s::DEFAULT_NAMESPACE;
use loader::{Loader, Manifests};
use podfence_workbench::{
    addressing::{Addressing, Family},
    draft,
    inventory::{Inventory, InventoryBuilder},
    matrix::Matrix,
    pod_classes::PodClasses,
    reach::{Connection, ConnectionPeer},
};
use policy::{Cluster, Flow, Policy};
use serde_json::{Value, json};

pub fn inventory_of(text: &str) -> Inventory {
    let mut builder = InventoryBuilder::new(DEFAULT_NAMESPACE);
    builder.read(Path::new("f.yaml"), text.as_bytes()).unwrap_or_else(|error| panic!("{error} in {text}"));
    builder.finish()
}

pub fn inventory(objects: &[Value]) -> Inventory {
    inventory_of(&json!(objects).to_string())
}

/// The agent's model of the same objects, with some policies added as they would be printed.
pub fn model(objects: &[Value], added: &[Policy]) -> Cluster {
    let mut manifests = Manifests::default();
    objects.iter().for_each(|object| manifests.add_value(object).unwrap());
    for policy in added {
        let text = draft::yaml(policy, Inventory::default().cluster_policy_version()).unwrap();
        assert_eq!(*inventory_of(&text).cluster.policies[&policy.id], *policy, "{text}");
        manifests.read(Path::new("added"), text.as_bytes()).unwrap();
    }
    manifests.cluster()
}

/// In every other world some policies are audited.
pub fn objects(world: &World, seed: u64) -> Vec<Value> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut objects = Vec::from_iter(world.objects.values().cloned());
    for object in objects.iter_mut().filter(|object| object["kind"].as_str().unwrap().ends_with("Policy")) {
        if seed % 2 == 1 && rng.u8(..3) == 0 {
            object["metadata"]["annotations"] = json!({"podfence/audit": "true"});
        }
    }
    objects
}

/// Puts the pods under two owners, each pod with a label that no policy selects.
pub fn give_owners(objects: &mut [Value]) {
    for (index, pod) in objects.iter_mut().filter(|object| object["kind"] == "Pod").enumerate() {
        pod["metadata"]["ownerReferences"] =
            json!([{"kind": "DaemonSet", "name": format!("set{}", index % 2), "controller": true}]);
        pod["metadata"]["labels"]["role"] = format!("role{index}").into();
    }
}

pub fn with_matrix<T>(
    inventory: &Inventory,
    family: Option<Family>,
    work: impl for<'a> FnOnce(&'a Matrix<'a>) -> T,
) -> T {
    let addressing = Addressing::new(&[inventory], &[], family);
    work(&Matrix::new(&PodClasses::new(inventory, &addressing)))
}

/// Whether a connection is about a flow's ends. A pod's workload is named by the model.
pub fn is_about(connection: &Connection<'_>, cluster: &Cluster, flow: &Flow) -> bool {
    [(&connection.from, flow.source), (&connection.to, flow.destination)].into_iter().all(|(end, address)| {
        match (end, cluster.holder(address)) {
            (ConnectionPeer::Workload(id), Some(pod)) => {
                id.namespace == pod.id.namespace
                    && (id.name == pod.id.name || format!("{}/{}", id.kind, id.name) == *pod.workload)
            }
            (ConnectionPeer::Ranges { cidrs }, None) => cidrs.iter().any(|cidr| cidr.contains(&address)),
            _ => false,
        }
    })
}

/// Whether two different hosts talk, of which at least one is a pod.
pub fn is_listed(cluster: &Cluster, flow: &Flow) -> bool {
    flow.source != flow.destination
        && cluster.holder(flow.source).or(cluster.holder(flow.destination)).is_some()
}
