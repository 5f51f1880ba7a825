//! The domain names that the cluster's DNS gives to Services and pods.

use policy::Id;

use crate::inventory::Inventory;

/// The namespace of the DNS pods.
pub(crate) const SYSTEM: &str = "kube-system";
pub(crate) const CLUSTER_DOMAIN: &str = ".cluster.local";

/// Whether a name or a pattern is under the usual cluster domain, or short for a name that is.
pub(crate) fn is_internal(name: &str) -> bool {
    name.ends_with(CLUSTER_DOMAIN) || name.ends_with(".svc")
}

/// The Service in `[HOST.]SERVICE.NAMESPACE.svc[.DOMAIN]`, or in `SERVICE.NAMESPACE`, which a pod's search path
/// completes. Outside names have these forms too, so unless the name [`is_internal`] the Service must exist.
pub(crate) fn service_of(inventory: &Inventory, name: &str) -> Option<Id> {
    let labels = Vec::from_iter(name.split('.'));
    let end = labels.iter().rposition(|label| *label == "svc").or((labels.len() == 2).then_some(2))?;
    let [.., service, namespace] = labels[..end] else { return None };
    let id = Id::new(namespace, service);
    (service != "*" && (is_internal(name) || inventory.services.contains_key(&id))).then_some(id)
}
