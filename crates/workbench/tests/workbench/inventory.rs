//! What the commands that answer questions make of files.

use std::{fs, path::Path};

use k8s::DEFAULT_NAMESPACE;
use loader::Loader;
use podfence_workbench::inventory::InventoryBuilder;

const DEPLOYMENT: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - ports: [{name: http, containerPort: 80}]
";

fn read(text: impl AsRef<[u8]>) -> Result<InventoryBuilder, String> {
    let mut builder = InventoryBuilder::new(DEFAULT_NAMESPACE);
    builder.read(Path::new("f"), text.as_ref()).map_err(|error| error.to_string())?;
    Ok(builder)
}

/// Each workload, with the names of its pods.
fn workloads(builder: InventoryBuilder) -> Vec<String> {
    let workloads = builder.finish().workloads.into_iter();
    workloads
        .map(|each| {
            format!(
                "{}/{}: {}",
                each.id.kind,
                each.id.name,
                Vec::from_iter(each.pods.iter().map(|each| &*each.pod.id.name)).join(" ")
            )
        })
        .collect()
}

fn owned(kind: &str, name: &str, owner: [&str; 2], rest: &str) -> String {
    let owners = format!(
        "[{{kind: Other, name: other}}, {{kind: {}, name: {}, controller: true}}]",
        owner[0], owner[1]
    );
    format!(
        "---\n{{kind: {kind}, metadata: {{name: {name}, labels: {{pod-template-hash: abc}}, ownerReferences: {owners}}}, {rest}}}\n"
    )
}

#[test]
fn each_controller_stands_for_its_pods() {
    let template = "template: {spec: {containers: []}}";
    let text = format!(
        "{{kind: StatefulSet, metadata: {{name: a}}, spec: {{replicas: 2, ordinals: {{start: 5}}, {template}}}}}
---\n{{kind: DaemonSet, apiVersion: extensions/v1beta1, metadata: {{name: b}}, spec: {{{template}}}}}
---\n{{kind: Job, metadata: {{generateName: c-}}, spec: {{{template}}}}}
---\n{{kind: Job, metadata: {{name: done}}, spec: {{{template}}}, status: {{conditions: [{{type: Complete, status: 'True'}}]}}}}
---\n{{kind: CronJob, metadata: {{name: d}}, spec: {{jobTemplate: {{spec: {{{template}}}}}}}}}
---\n{{kind: Rollout, apiVersion: argoproj.io/v1alpha1, metadata: {{name: e}}, spec: {{{template}}}}}
---\n{{kind: Pod, metadata: {{name: f}}}}
---\n{{kind: Pod, metadata: {{name: over}}, status: {{phase: Succeeded}}}}"
    );
    assert_eq!(
        workloads(read(text).unwrap()),
        ["CronJob/d: d", "DaemonSet/b: b", "Job/c: c", "Pod/f: f", "Rollout/e: e", "StatefulSet/a: a-5 a-6"]
    );
}

#[test]
fn a_pod_is_shown_as_the_last_of_its_owners_that_is_known() {
    let pod = owned("Pod", "p", ["ReplicaSet", "web-abc"], "");
    let set = |name, replicas| {
        owned(
            "ReplicaSet",
            name,
            ["Deployment", "web"],
            &format!("spec: {{replicas: {replicas}, template: {{}}}}"),
        )
    };
    for (text, expected) in [
        (pod.clone(), "ReplicaSet/web-abc: p"),
        (format!("{DEPLOYMENT}{pod}"), "Deployment/web: p"),
        (format!("{}{}{pod}", set("web-old", 0), set("web-abc", 1)), "Deployment/web: p"),
        (format!("{DEPLOYMENT}{}", set("web-abc", 1)), "Deployment/web: web"),
        (owned("Pod", "static", ["Node", "n"], ""), "Pod/static: static"),
        (owned("StatefulSet", "s", ["Prometheus", "main"], "spec: {template: {}}"), "StatefulSet/s: s-0"),
    ] {
        assert_eq!(workloads(read(&text).unwrap()), [expected], "{text}");
    }
}

#[test]
fn a_later_layer_replaces_the_pods_of_a_controller_only_if_it_changes_them() {
    let folder = tempfile::tempdir().unwrap();
    for (change, expected) in [
        (DEPLOYMENT.replace("spec:\n  t", "spec:\n  replicas: 9\n  t"), "p"),
        (DEPLOYMENT.replace("app: web", "app: new"), "web"),
    ] {
        let mut builder =
            read(format!("{DEPLOYMENT}{}", owned("Pod", "p", ["ReplicaSet", "web-abc"], ""))).unwrap();
        fs::write(folder.path().join("change.yaml"), change).unwrap();
        builder.add_layer(&[folder.path().into()], &|_| {}).unwrap();
        assert_eq!(builder.warnings, []);
        assert_eq!(workloads(builder), [format!("Deployment/web: {expected}")]);
    }
}

#[test]
fn a_workload_as_people_save_it_equals_the_clean_one() {
    let pods = |builder: InventoryBuilder| {
        (
            builder.warnings.clone(),
            Vec::from_iter(builder.finish().workloads.into_iter().map(|each| each.pods)),
        )
    };
    let clean = pods(read(DEPLOYMENT).unwrap());
    assert_eq!(clean.1[0][0].pod.ports.len(), 1);
    for saved in [
        format!("\u{feff}{}", DEPLOYMENT.replace('\n', " # note\r\n")).into_bytes(),
        format!("\u{feff}{DEPLOYMENT}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("---\n# Source: empty.yaml\n---\n{DEPLOYMENT}---\nkind: Secret\ndata: {{1: a, 1: b}}\n")
            .into_bytes(),
        DEPLOYMENT.replace("80", "'80', protocol: tcp").into_bytes(),
        DEPLOYMENT.replace("80", "80.0").into_bytes(),
        DEPLOYMENT.replace("app: web", "app: !!binary d2Vi").into_bytes(),
        DEPLOYMENT
            .replace("name: web", "name: web, namespace: '', annotations: {a: 1, a: true}")
            .into_bytes(),
        format!(
            "status: {{volumes: [{{name: &app web}}]}}\n{}",
            DEPLOYMENT.replace("app: web", "<<: [{app: *app}, {app: later}]")
        )
        .into_bytes(),
        format!("- {}", DEPLOYMENT.replace('\n', "\n  ")).into_bytes(),
    ] {
        assert_eq!(pods(read(&saved).unwrap()), clean, "{}", String::from_utf8_lossy(&saved));
    }
    let numeric = read(DEPLOYMENT.replace("app: web", "app: 1.10")).unwrap().finish();
    assert_eq!(numeric.workloads[0].pods[0].pod.labels.get("app").unwrap(), "1.10");
}

#[test]
fn what_is_not_understood_outside_a_policy_is_a_warning_with_its_line() {
    for (right, wrong, warning) in [
        ("app: web", "app: web\u{a0}", "f:7: default/Deployment/web: in a label"),
        ("{app: web}", "[app=web]", "f:7: default/Deployment/web: labels need the form"),
        ("80", "http", "f:10: default/Deployment/web: \"http\" is not a port number"),
        (
            "name: web",
            "name: web, namespce: shop",
            "f:3: default/Deployment/web: \"namespce\" is not a field of metadata",
        ),
        ("  template:", "  templat:", "f:1: default/Deployment/web: it has no pod template"),
        ("name: web", "name: web, namespace: Shop", "f:3: Shop/Deployment/web: a namespace has"),
        (
            "labels:",
            "lables:",
            "f:7: default/Deployment/web: \"lables\" is not a field of the pod template's metadata",
        ),
        (
            "  labels:",
            "labels:",
            "f:7: default/Deployment/web: \"labels\" is not a field of the pod template",
        ),
        (
            "  template:",
            "  selector: {matchLabels: {app: wbe}}\n  template:",
            "f:5: default/Deployment/web: its selector has",
        ),
        (
            "app: web",
            "matchLabels: {app: web}",
            "f:7: default/Deployment/web: the label \"matchLabels\" needs",
        ),
        (
            DEPLOYMENT,
            "{kind: Service, metadata: {name: s}, spec: {ports: [{port: 1, targetport: 2}]}}",
            "f:1: default/Service/s: \"targetport\" is not",
        ),
        (DEPLOYMENT, "{kind: Pods, spec: {containers: [{image: a}]}}", "f:1: the pods of a Pods"),
        (
            DEPLOYMENT,
            "{kind: Kustomization, apiVersion: kustomize.config.k8s.io/v1beta1}",
            "f:1: a kustomization is not applied",
        ),
        (DEPLOYMENT, "replicaCount: 2", "f:1: skipped, since it has no kind"),
    ] {
        let warnings = read(DEPLOYMENT.replace(right, wrong)).unwrap().warnings;
        assert!(warnings.len() == 1 && warnings[0].to_string().starts_with(warning), "{wrong}: {warnings:?}");
    }
}

#[test]
fn a_policy_that_the_api_server_would_refuse_is_an_error_with_its_line() {
    let policy = "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: db}\nspec:\n  podSelector: {matchLabels: {app: db}}
  ingress:\n    - from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.0.0.0/9]}}]\n      ports: [{port: sql}]\n";
    assert!(read(policy).is_ok());
    for (right, wrong, message) in [
        ("- from", "- form", "f:7: spec.ingress[0].form: unknown field"),
        ("- from", "- resources", "f:7: spec.ingress[0].resources: unknown field"),
        ("kind: NetworkPolicy", "Kind: NetworkPolicy", "f:1: kind: missing"),
        ("apiVersion", "kind: Service\napiVersion", "f:3: duplicate key \"kind\" (between two documents"),
        (policy, "{kind: NetworkPolcy, apiVersion: networking.k8s.io/v1beta1}", "f:1: \"NetworkPolcy\" of"),
        (policy, "{kind: list, items: [{kind: NetworkPolicy}]}", "f:1: the policies in a list are not read"),
        (
            policy,
            "{kind: Status, status: Failure, message: forbidden}",
            "f:1: this is an API server's refusal: forbidden",
        ),
        (policy, "{kind: List, metadata: {continue: more}, items: []}", "f:1: this is only one page"),
        (policy, "{kind: A}\n{kind: B}", "f:2: did not find expected <document start> (several objects"),
        ("{app: db}", "{<<: {app: a, app: b}}", "f:5: duplicate key \"app\""),
        ("name: db", "name: Db", "f:3: metadata.name: a name has"),
        ("name: db", "name: db, namespace: a.b", "f:3: metadata.namespace: a namespace has"),
        ("app: db", "a/b/c: db", "f:5: \"a/b/c\" is not a label key"),
        ("app: db", "app: a/b", "f:5: \"a/b\" is not a label value"),
        ("app: db", "app: {{ .Values.app }}", "f:5: a key must be text"),
        ("0/9", "0/8", "f:7: spec.ingress[0].from[0].ipBlock: an `except` must be smaller"),
        ("sql", "a-very-long-port-name", "f:8: spec.ingress[0].ports[0].port: a port name has"),
    ] {
        let error = read(policy.replace(right, wrong)).err().unwrap();
        assert!(error.starts_with(message), "{wrong}: {error}");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let nested = |key, depth| format!("kind: Other\n{key}: {}{}", "[".repeat(depth), "]".repeat(depth));
    let chain = (1..70).map(|level| format!("a{level}: &a{level} [*a{}]\n", level - 1));
    let wide = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1));
    assert!(read(nested("spec", 60)).is_ok());
    for (text, message) in [
        (nested("spec", 70).into_bytes(), "f:2: the nesting is deeper than the limit of 64"),
        (nested("env", 70).into_bytes(), "f:2: the nesting is deeper than the limit of 64"),
        (format!("a0: &a0 x\n{}", String::from_iter(chain)).into_bytes(), "deeper than the limit of 64"),
        (
            format!("a0: &a0 x\n{}", String::from_iter(wide)).into_bytes(),
            "aliases expand past the limit of 128 MiB",
        ),
        (b"a: &a [*a]".into(), "f:1: an alias refers to what contains it"),
        (b"a: b\nc: \xe9".into(), "f:2: this is not UTF-8 text"),
    ] {
        let error = read(text).err().unwrap();
        assert!(error.contains(message), "{error}");
    }
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len((1 << 30) + 1).unwrap();
    let error =
        InventoryBuilder::new(DEFAULT_NAMESPACE).add_layer(&[huge.path().into()], &|_| {}).unwrap_err();
    assert!(error.to_string().ends_with("it is larger than the limit of 1 GiB"));
}
