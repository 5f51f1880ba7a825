//! `await-rollout`, with the permissions that the chart's uninstall hook has.

use std::fs;

use podfence_e2e::{ControlPlane, Process, eventually, podfence};
use serde_json::{Value, json};

#[test]
fn await_rollout_ends_only_once_the_current_pod_is_ready_on_every_node() {
    const SETS: &str = "/apis/apps/v1/namespaces/default/daemonsets";
    const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/default";
    let (control, folder) = (ControlPlane::take(), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("config"), control.kubeconfig("nobody")).unwrap();
    let mut command = control.netns.command(podfence());
    command.current_dir(&folder).args(["await-rollout", "--kubeconfig=config", "default/cleanup"]);
    let mut waiting = Process::spawn(&mut command);
    waiting.await_log("is forbidden");

    let metadata = json!({"name": "cleanup"});
    let rule = json!({
        "apiGroups": ["apps"], "resources": ["daemonsets"], "resourceNames": ["cleanup"],
        "verbs": ["list", "watch"],
    });
    control.api.request("POST", &format!("{RBAC}/roles"), &json!({"metadata": metadata, "rules": [rule]}));
    let binding = json!({
        "metadata": metadata,
        "roleRef": {"kind": "Role", "name": "cleanup"},
        "subjects": [{"kind": "User", "name": "nobody"}],
    });
    control.api.request("POST", &format!("{RBAC}/rolebindings"), &binding);
    waiting.await_log("there is no such DaemonSet");

    let (labels, containers) = (json!({"app": "cleanup"}), json!([{"name": "idle", "image": "none"}]));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    control.api.request("POST", SETS, &json!({"metadata": metadata, "spec": spec}));
    waiting.await_log("has not been scheduled yet");

    for (updated, ready, message) in
        [(1, 3, "on 1 of 3 nodes"), (3, 2, "on 2 of 3 nodes"), (3, 3, "on all 3 nodes")]
    {
        assert_eq!(waiting.exit_status(), None);
        let status = json!({
            "observedGeneration": 1, "desiredNumberScheduled": 3,
            "updatedNumberScheduled": updated, "numberReady": ready,
        });
        control.api.request("PATCH", &format!("{SETS}/cleanup/status"), &json!({"status": status}));
        waiting.await_log(message);
    }
    assert!(eventually(|| waiting.exit_status().ok_or("it still waits")).success());
    // The next test gets this control plane.
    for collection in [SETS, &format!("{RBAC}/roles"), &format!("{RBAC}/rolebindings")] {
        control.api.request("DELETE", &format!("{collection}/cleanup"), &Value::Null);
    }
}
