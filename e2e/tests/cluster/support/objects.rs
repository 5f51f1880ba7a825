//! Objects in the API server.

use std::{fs, net::IpAddr, sync::LazyLock};

use fixtures::parse;
use podfence_e2e::Api;
use serde_json::{Value, json};

use super::{await_eq, state_dir};

pub static API: LazyLock<Api> = LazyLock::new(|| {
    Api::in_current_netns(&fs::read_to_string(state_dir().join("admin.conf")).unwrap(), true)
});

#[track_caller]
pub fn get(path: &str) -> Value {
    API.request("GET", path, &Value::Null)
}

#[track_caller]
pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list"))
}

#[track_caller]
pub fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_else(|| panic!("{string} is no string"))
}

/// Reads a file of `e2e/cluster/objects`.
pub fn yaml(name: &str) -> String {
    fs::read_to_string(format!("e2e/cluster/objects/{name}.yaml")).unwrap()
}

/// `namespace` is for the objects that name none.
pub fn create_all(namespace: &str, yaml: &str) {
    for mut object in serde_saphyr::from_multiple::<Value>(yaml).unwrap() {
        if object["kind"] != "Namespace" && object["metadata"]["namespace"].is_null() {
            object["metadata"]["namespace"] = namespace.into();
        }
        API.create(&object);
    }
}

/// Leaves a namespace with the policies of these files alone.
pub fn set_policies(namespace: &str, files: &[&str]) {
    let path = format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies");
    API.request("DELETE", &path, &Value::Null);
    files.iter().for_each(|file| create_all(namespace, &yaml(file)));
}

pub fn pods(namespace: &str, selector: &str) -> Vec<Value> {
    items(&get(&format!("/api/v1/namespaces/{namespace}/pods?labelSelector={selector}"))["items"]).to_vec()
}

pub fn ready_pods(namespace: &str, selector: &str) -> usize {
    let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    let conditions = |pod: &Value| pod["status"]["conditions"].as_array().cloned().unwrap_or_default();
    pods(namespace, selector).iter().filter(|pod| conditions(pod).iter().any(is_ready)).count()
}

#[track_caller]
pub fn await_ready(namespace: &str, selector: &str, pods: usize) {
    await_eq(120, || ready_pods(namespace, selector), pods);
}

/// A pod's two addresses, with its node's first family first.
pub fn pod_addresses(namespace: &str, name: &str) -> [IpAddr; 2] {
    let pod = get(&format!("/api/v1/namespaces/{namespace}/pods/{name}"));
    [0, 1].map(|index| parse(text(&pod["status"]["podIPs"][index]["ip"])))
}

/// A pod that has the folder of `talk`'s logs at `/talk`. Its label `batch` is its name up to the first dash.
pub fn pod(namespace: &str, name: &str, node: u8, role: &str, command: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": {"role": role, "batch": name.split('-').next()}},
        "spec": {
            "nodeName": format!("node-{node}"),
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 2,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "volumes": [{"name": "talk", "hostPath": {"path": state_dir().join("talk")}}],
            "containers": [{
                "name": "main",
                "image": "localhost/busybox:test",
                "command": command.split_whitespace().collect::<Vec<_>>(),
                "volumeMounts": [{"name": "talk", "mountPath": "/talk"}],
            }],
        },
    })
}
