//! The exit codes of `lint`, and its SARIF.

use serde_json::json;

use crate::{podfence, policy};

const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {namespace: a, name: b}}\n";

#[test]
fn fail_on_sets_the_lowest_level_that_fails() {
    let inputs = [
        ("note[", String::new()),
        ("warning[", policy("a/p", "egress: [{}]")),
        ("error[", policy("a/p", "policyTypes: [Egress]")),
    ];
    for (flag, codes) in [("", [1, 1, 1]), (" --fail-on warning", [0, 1, 1]), (" --fail-on error", [0, 0, 1])]
    {
        for ((level, input), code) in inputs.iter().zip(codes) {
            podfence(&format!("lint -f -{flag}"), &format!("{POD}{input}")).says(code, &[level]);
        }
    }
}

#[test]
fn a_webhook_is_read_without_a_warning_and_is_not_drawn() {
    let input = format!(
        "{POD}---\n{{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {{name: hook}}, webhooks: []}}"
    );
    assert_eq!(podfence("lint -f -", &input).err, "");
    assert!(!podfence("graph --view declarations -f -", &input).says(0, &[]).out.contains("hook"));
}

#[test]
fn a_run_without_workloads_is_not_called_clean() {
    let alone = policy("a/p", "podSelector: {matchLabels: {app: b}}");
    assert!(
        !podfence("lint -f -", &alone).says(0, &["no selector could be checked"]).out.contains("0 findings")
    );
    let chart = alone + "---\n{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: b}}";
    let said =
        ["note[unchecked]", "no selector could be checked", "HelmChart is not rendered", "checked 1 policy"];
    podfence("lint -f -", &chart).says(1, &said);
    podfence("lint -f - --fail-on warning", &chart).says(2, &said);
    assert_eq!(podfence("lint -f - -o json", &chart).json()["unknown"][0]["kind"], "Pod");
    assert!(!podfence("lint -f -", &format!("{chart}\n---\n{POD}")).out.contains("no selector"));
}

#[test]
fn every_sarif_result_has_a_uri_that_github_takes() {
    let result = |path: &str, input: &str| {
        podfence(&format!("lint -o sarif -f {path}"), input).json()["runs"][0]["results"][0].clone()
    };
    let piped = result("-", POD);
    assert_eq!(
        piped["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": "stdin/a/Pod/b"}, "region": {"startLine": 1}})
    );
    assert!(piped["partialFingerprints"]["primaryLocationLineHash"].is_string());
    assert_eq!(result("-", &format!("\n\n{POD}"))["partialFingerprints"], piped["partialFingerprints"]);
    assert!(
        result("-", &POD.replace("name: b", "name: '{0}'"))["message"]["text"]
            .as_str()
            .unwrap()
            .contains("{{0}}")
    );

    let root = std::fs::canonicalize(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
    for start in [root.to_str().unwrap(), "./docs/.."] {
        let found = result(&format!("{start}/examples/shop/workloads.yaml"), "");
        assert_eq!(
            found["locations"][0]["physicalLocation"]["artifactLocation"]["uri"],
            "examples/shop/workloads.yaml"
        );
    }
}
