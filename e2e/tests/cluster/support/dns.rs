//! What domain rules need: CoreDNS, and the ClusterNetworkPolicy CRD.

use std::fs;

use podfence_e2e::{crd, tool};

use super::{
    Defer,
    objects::{API, create_all, yaml},
};

/// It goes when the result is dropped.
pub fn add_crd() -> Defer<impl FnMut()> {
    API.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd::usual());
    Defer(|| _ = try_run!("kubectl delete crd clusternetworkpolicies.policy.networking.k8s.io"))
}

pub fn start_dns_and_crd() -> impl Sized {
    let program = fs::canonicalize(tool("coredns")).unwrap();
    create_all("kube-system", &yaml("coredns").replace("PROGRAM", program.to_str().unwrap()));
    let stop = || {
        _ = try_run!(
            "kubectl -n kube-system delete pod/coredns service/kube-dns configmap/coredns --wait=false"
        )
    };
    (add_crd(), Defer(stop))
}
