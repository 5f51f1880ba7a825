//! Does what a container runtime does to the CNI result cache.

use std::{fs, net::IpAddr, path::PathBuf};

use fixtures::NODES;
use netns::{BRIDGE, Host, Node, POD_LINK};
use serde_json::{Value, json};

use crate::{Api, BRIDGED, Bed};

impl Bed {
    /// A node's `--cni-results-dir`.
    pub fn cni_results_dir(&self, node: usize) -> PathBuf {
        self.folder.path().join(format!("{}-results", NODES[node]))
    }

    /// The UID that the API server gave an object.
    pub fn uid(&self, object: &Value) -> String {
        self.control.api.request("GET", &Api::path(object), &Value::Null)["metadata"]["uid"]
            .as_str()
            .unwrap()
            .into()
    }

    /// The CNI result that containerd caches for a sandbox.
    pub fn cni_result(node: usize, sandbox: &Host, pod: &Value, uid: &str) -> String {
        let mut interfaces = vec![
            json!({"name": veth(sandbox)}),
            json!({"name": POD_LINK, "sandbox": "/var/run/netns/cni-1"}),
        ];
        if node == BRIDGED {
            interfaces.insert(0, json!({"name": BRIDGE}));
        }
        let [v4, v6] = sandbox.addresses;
        json!({
            "kind": "cniCacheV1",
            "ifName": POD_LINK,
            "cniArgs": [
                ["K8S_POD_NAMESPACE", pod["metadata"]["namespace"]],
                ["K8S_POD_NAME", pod["metadata"]["name"]],
                ["K8S_POD_UID", uid],
            ],
            "capabilityArgs": {"io.kubernetes.cri.pod-annotations": {"password": "not-for-the-log"}},
            "result": {"interfaces": interfaces, "ips": [{"address": format!("{v4}/24")}, {"address": format!("{v6}/64")}]},
        })
        .to_string()
    }

    pub fn cni_result_path(&self, node: usize, sandbox: &Host) -> PathBuf {
        self.cni_results_dir(node).join(format!("net-{}-{POD_LINK}", veth(sandbox)))
    }

    pub fn write_cni_result(&self, node: usize, sandbox: &Host, pod: &Value, uid: &str) {
        fs::write(self.cni_result_path(node, sandbox), Self::cni_result(node, sandbox, pod, uid)).unwrap();
    }

    /// Removes a sandbox's link, and then its CNI result if it has one.
    pub fn tear_down(&mut self, node: usize, sandbox: &Host) {
        let (machine, veth) = (&mut self.machines[node], veth(sandbox));
        machine.pod_interfaces.remove(&machine.node.netns.index(&veth).unwrap());
        machine.node.netns.delete_link(&veth).unwrap();
        _ = fs::remove_file(self.cni_result_path(node, sandbox));
    }
}

fn veth(sandbox: &Host) -> String {
    let IpAddr::V4(address) = sandbox.addresses[0] else { panic!("IPv4 comes first") };
    Node::veth(address.octets()[3])
}
