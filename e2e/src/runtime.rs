//! Does what a container runtime does to the CNI result cache.

use std::{fs, net::IpAddr, path::PathBuf};

use fixtures::NODES;
use sandbox::{BRIDGE, Host, Node, POD_LINK};
use serde_json::{Value, json};

use crate::{Api, BRIDGED, Bed};

impl Bed {
    /// A node's `--cni-results-dir`.
    pub fn records(&self, node: usize) -> PathBuf {
        self.folder.path().join(format!("{}-results", NODES[node]))
    }

    /// The UID that the API server gave an object.
    pub fn uid(&self, object: &Value) -> String {
        self.control.api.request("GET", &Api::path(object), &Value::Null)["metadata"]["uid"]
            .as_str()
            .unwrap()
            .into()
    }

    /// What containerd records of a sandbox.
    pub fn record_text(node: usize, sandbox: &Host, pod: &Value, uid: &str) -> String {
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

    pub fn record_path(&self, node: usize, sandbox: &Host) -> PathBuf {
        self.records(node).join(format!("net-{}-{POD_LINK}", veth(sandbox)))
    }

    pub fn record(&self, node: usize, sandbox: &Host, pod: &Value, uid: &str) {
        fs::write(self.record_path(node, sandbox), Self::record_text(node, sandbox, pod, uid)).unwrap();
    }

    /// Removes a sandbox's link, and then its record if it has one.
    pub fn tear_down(&mut self, node: usize, sandbox: &Host) {
        let (machine, veth) = (&mut self.machines[node], veth(sandbox));
        machine.pod_interfaces.remove(&machine.node.netns.index(&veth).unwrap());
        machine.node.netns.delete_link(&veth).unwrap();
        _ = fs::remove_file(self.record_path(node, sandbox));
    }
}

fn veth(sandbox: &Host) -> String {
    let IpAddr::V4(address) = sandbox.addresses[0] else { panic!("IPv4 comes first") };
    Node::veth(address.octets()[3])
}
