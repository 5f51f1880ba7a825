//! What Calico's Felix needs in order to enforce NetworkPolicy and do nothing else.

use std::{env, fs, path::Path, process::Command};

use fixtures::{Manifest, NODES, workload::NODE};
use podfence_e2e::{Api, eventually};
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

/// With this it asks to be started again.
pub const RESTART: i32 = 129;

/// The name by which Felix finds a pod's veth. The other agents take any.
pub fn link(pod: &Value) -> String {
    let [_, namespace, name] = pod.key();
    format!("cali{:x}", Sha1::digest(format!("{namespace}.{name}")))[..15].into()
}

pub fn prepare(api: &Api) {
    let folder =
        env::var_os("BENCH_FELIX_CRDS").expect("BENCH_FELIX needs BENCH_FELIX_CRDS, the folder of its CRDs");
    let create = |path: &str, object: &Value| {
        eventually(|| match api.try_request("POST", path, object) {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            answer => answer.map(drop),
        })
    };
    for entry in fs::read_dir(folder).unwrap() {
        let crd = serde_saphyr::from_str(&fs::read_to_string(entry.unwrap().path()).unwrap()).unwrap();
        create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd);
    }
    for (kind, spec) in [
        ("ClusterInformation", json!({"datastoreReady": true})),
        ("Tier", json!({"order": 1_000_000, "defaultAction": "Deny"})),
    ] {
        let object = json!({"apiVersion": "crd.projectcalico.org/v1", "kind": kind, "metadata": {"name": "default"}, "spec": spec});
        create(&format!("/apis/crd.projectcalico.org/v1/{}s", kind.to_lowercase()), &object);
    }
}

pub fn configure(command: &mut Command, kubeconfig: &Path, nftables: bool) {
    command.env("KUBECONFIG", kubeconfig).envs([
        ("DATASTORE_TYPE", "kubernetes"),
        ("USE_POD_CIDR", "true"),
        ("FELIX_DATASTORETYPE", "kubernetes"),
        ("FELIX_FELIXHOSTNAME", NODES[NODE]),
        ("FELIX_NFTABLESMODE", if nftables { "Enabled" } else { "Disabled" }),
        ("FELIX_ROUTESYNCDISABLED", "true"),
        ("FELIX_DEFAULTENDPOINTTOHOSTACTION", "ACCEPT"),
        ("FELIX_XDPENABLED", "false"),
        ("FELIX_USAGEREPORTINGENABLED", "false"),
        ("FELIX_LOGFILEPATH", "none"),
        ("FELIX_LOGSEVERITYSYS", "none"),
        // Or else a busy Felix may drop the line that says that it has started.
        ("FELIX_DEBUGDISABLELOGDROPPING", "true"),
    ]);
}
