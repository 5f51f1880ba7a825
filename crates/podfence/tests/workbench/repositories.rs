//! Folders in which manifests lie among templates, patches and other files.

use std::{fs, os::unix::fs::symlink};

use tempfile::TempDir;

use crate::{Run, podfence, policy};

const OUTSIDE: &str = "explain 203.0.113.9 mill/wheel -p 80 -f DIR";
const CHART: (&str, &str) = ("chart/Chart.yaml", "apiVersion: v2\nname: mill\n");

pub struct Repository(TempDir);

impl Repository {
    /// The files, with the workloads `mill/wheel` and `barn/loft`, and a policy that isolates the first.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let apps = deployment("mill", "wheel", "app: wheel") + &deployment("barn", "loft", "app: loft");
        let closed = policy("mill/closed", "podSelector: {matchLabels: {app: wheel}}");
        let repository = Self(tempfile::tempdir().unwrap());
        for (name, text) in [("base/apps.yaml", &*apps), ("base/closed.yaml", &closed)].iter().chain(files) {
            let path = repository.0.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        }
        repository
    }

    pub fn run(&self, line: &str) -> Run {
        podfence(&line.replace("DIR", self.0.path().to_str().unwrap()), "")
    }
}

pub fn deployment(namespace: &str, name: &str, labels: &str) -> String {
    let pod = "containers: [{name: main, image: example, ports: [{name: http, containerPort: 80}]}]";
    let template = format!("template: {{metadata: {{labels: {{{labels}}}}}, spec: {{{pod}}}}}");
    partial(namespace, name, &format!("selector: {{matchLabels: {{{labels}}}}}, {template}"))
}

fn partial(namespace: &str, name: &str, spec: &str) -> String {
    let metadata = format!("metadata: {{namespace: {namespace}, name: {name}}}");
    format!("---\n{{apiVersion: apps/v1, kind: Deployment, {metadata}, spec: {{{spec}}}}}\n")
}

/// In block style, where a variable or a template needs no quotes. The value is on line 7.
fn selecting(value: &str) -> String {
    let head =
        "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {namespace: mill, name: more}";
    format!("{head}\nspec:\n  podSelector:\n    matchLabels:\n      app: {value}\n")
}

#[test]
fn a_folder_is_read_past_what_is_no_manifest_and_one_line_says_so() {
    let repository = Repository::with(&[
        CHART,
        ("chart/values.yaml", "metadata: {team: a}\nnetworkPolicy: {podSelector: {}}\n"),
        ("chart/templates/a.yaml", "{{- range .Values.all }}\nkind: Secret\n{{- end }}\n"),
        ("chart/templates/b.yaml", &deployment("mill", "wheel", "app: '{{ .Release.Name }}'")),
        ("key.yaml", "kind: ENC[AES256_GCM,data:eA==,type:str]\nsops: {mac: x}\n"),
        ("play.yml", "- hosts: all\n- 3\n"),
        ("tsconfig.json", "{\"a\": [1, /* two */ }"),
    ]);
    fs::write(repository.0.path().join("latin.yaml"), b"name: caf\xe9").unwrap();
    symlink("nowhere", repository.0.path().join("result")).unwrap();
    symlink("..", repository.0.path().join("base/up")).unwrap();
    let run = repository.run(OUTSIDE);
    let skipped = ["2 templates", "1 SOPS-encrypted file (key.yaml)", "5 files that are no", "1 broken link"];
    run.says(1, &skipped).says(1, &["denied", "`helm template` or `sops decrypt`"]);
    assert_eq!(run.err.lines().count(), 1, "{}", run.err);
    repository.run("lint -f DIR/key.yaml").says(2, &["key.yaml:1: kind:"]);
}

#[test]
fn enforcement_skips_nothing() {
    for file in [
        ("chart/templates/a.yaml", "{{- if .Values.on }}\nkind: Secret\n{{- end }}\n"),
        ("key.yaml", "kind: ENC[AES256_GCM,data:eA==,type:str]\nsops: {mac: x}\n"),
        ("values.yaml", "replicas: 2\n"),
        ("more.yaml", &selecting("${APP}")),
        ("again.yaml", &policy("mill/closed", "podSelector: {}")),
    ] {
        let run = Repository::with(&[file]).run("compile --node-name n -f DIR");
        assert!(run.code != 0 && run.out.is_empty() && run.err.contains(file.0), "{}: {}", file.0, run.err);
    }
}

#[test]
fn a_policy_that_cannot_be_read_is_a_finding_and_no_verdict_rests_on_it() {
    for (text, cause, line) in [
        (selecting("${APP}"), "the variable ${APP} is not substituted: pipe it through `envsubst`", 7),
        (selecting("$APP"), "the variable $APP is", 7),
        (selecting("$(APP)"), "the variable $(APP) is not substituted: pipe it through `kustomize build`", 7),
        (selecting("a").replace("matchLabels", "matchLables"), "unknown field", 6),
        (selecting("a").replace("kind: NetworkPolicy", "kind: NetworkPolcy"), "NetworkPolcy", 2),
        (selecting("a").replace("kind: NetworkPolicy\n", ""), "kind: missing", 1),
        (selecting("a").replace(": ", ":\u{a0}"), "no-break space", 1),
        (selecting("a").replace("kind: ", "kind:\u{a0}"), "no-break space", 2),
        (format!("```yaml\n{}```\n", selecting("a")), "Markdown fence", 1),
        (selecting("a: b"), "mapping values are not allowed", 7),
        (policy("mill/more", "ingress: [{ports: [{port: ${PORT}}]}]"), "the variable ${PORT} is", 2),
    ] {
        let after = deployment("barn", "after", "app: after");
        let repository = Repository::with(&[("more.yaml", &(text + &after))]);
        let place = format!("more.yaml:{line}");
        let lint = repository.run("lint -f DIR");
        lint.says(1, &["error[unreadable-policy]", "barn/loft", "barn/after"]);
        assert!(lint.out.contains(cause) && lint.out.contains(&place), "{cause} at {place}: {}", lint.out);
        repository.run("lint -f DIR --ignore unreadable-policy,unisolated").says(2, &[cause]);
        repository.run(OUTSIDE).says(2, &[cause, &place]);
        for line in ["reach -f DIR", "graph -f DIR", "diff DIR/base DIR", "suggest /dev/null -f DIR"] {
            assert_eq!(repository.run(line).says(2, &[cause, "there is no answer"]).out, "");
        }
    }
}

#[test]
fn an_unknown_policy_stops_only_what_it_could_decide() {
    let repository =
        Repository::with(&[("base/more.yaml", &selecting("${APP}")), ("fixed.yaml", &selecting("a"))]);
    repository.run("explain 203.0.113.9 barn/loft -p 80 -f DIR/base").says(0, &["allowed", "${APP}"]);
    let unknown = &repository.run(&format!("{OUTSIDE}/base -o json")).json()["unknown"][0];
    assert_eq!((&unknown["namespace"], &unknown["line"]), (&"mill".into(), &7.into()));
    repository.run(&format!("{OUTSIDE}/base --with DIR/fixed.yaml")).says(1, &["denied"]);

    let anywhere = Repository::with(&[("more.yaml", &selecting("a").replace("mill", "'${NAMESPACE}'"))]);
    anywhere.run("explain 203.0.113.9 barn/loft -p 80 -f DIR").says(2, &["${NAMESPACE}"]);
    let empty = Repository::with(&[("more.yaml", &selecting("${APP}").replace("mill", "pond"))]);
    empty.run("diff DIR/base DIR").says(2, &["there is no answer"]);
}

#[test]
fn a_pipe_is_linted_past_a_variable_and_keeps_its_lines() {
    let broken = policy("mill/more", "podSelector: {matchLabels: {app: ${APP}}}");
    let text = [deployment("barn", "one", "a: b"), broken, deployment("barn", "two", "a: b")].concat();
    let places = ["barn/one (standard input:2)", "standard input:4", "barn/two (standard input:6)"];
    let run = podfence("lint -f -", &text);
    run.says(1, &places).says(1, &["${APP}", "3 findings"]);
    assert_eq!(run.err.lines().count(), 1, "{}", run.err);
}

#[test]
fn a_policy_that_is_not_rendered_is_unknown_and_no_mistake() {
    let sealed = "kind: ENC[a]\nspec: {podSelector: {}}\nsops: {mac: x}\n";
    for (file, command) in [
        (("chart/templates/a.yaml", &*selecting("{{ .Values.app }}")), "helm template"),
        (("chart/templates/a.yaml", "{{ include \"common.networkPolicy\" . }}"), "helm template"),
        (("role/a.yaml", &selecting("{{ app }}")), "helm template"),
        (("role/a.yaml", &selecting("'{{ app }}'")), "helm template"),
        (("a.yaml", sealed), "sops decrypt"),
    ] {
        let repository = Repository::with(&[CHART, file]);
        let cause = format!(
            "a.yaml: this {} holds a policy: pipe `{command}`",
            if file.1 == sealed { "SOPS-encrypted file" } else { "template" }
        );
        repository.run(OUTSIDE).says(2, &[&cause]);
        repository
            .run("lint -f DIR --ignore unisolated")
            .says(1, &["note[unchecked]", "a.yaml:1)", "1 finding"]);
        repository.run("lint -f DIR --ignore unisolated,unchecked").says(2, &[&cause, "0 findings"]);
        repository.run("lint -f DIR --ignore unisolated --exclude a.yaml").says(0, &["0 findings"]);
    }
}

#[test]
fn a_workload_that_does_not_parse_is_unknown() {
    let repository = Repository::with(&[("more.yaml", "kind: Deployment\nmetadata: {name: [}\n")]);
    repository
        .run("reach -f DIR")
        .says(2, &["Pod objects are unknown", "more.yaml:2", "barn/Deployment/loft"]);
}

#[test]
fn no_verdict_rests_on_a_namespace_that_lost_its_kind() {
    let from_team = policy("mill/team", "ingress: [{from: [{namespaceSelector: {matchLabels: {team: a}}}]}]");
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: barn, labels: {team: a}}}";
    for (kind, code) in [("kind: Namespace,", 0), ("kind: Namespace.,", 2), ("", 2)] {
        let files = [("a.yaml", &*from_team), ("b.yaml", &namespace.replace("kind: Namespace,", kind))];
        Repository::with(&files).run("explain barn/loft mill/wheel -p 80 -f DIR").says(code, &[]);
    }
}

#[test]
fn a_patch_never_replaces_its_workload() {
    for spec in [
        "template: {spec: {containers: [{name: main, resources: {limits: {cpu: 1}}}]}}",
        "template: {spec: {containers: [{name: main, image: newer}]}}",
        "selector: {matchLabels: {app: wheel}}, template: {metadata: {labels: {app: wheel}}}",
    ] {
        let patch = partial("mill", "wheel", spec);
        // Before the base and after it, with a kustomization that names it and without.
        for folder in ["alpha", "zeta"] {
            let names = [format!("{folder}/p.yaml"), format!("{folder}/kustomization.yaml")];
            let files = [(&*names[0], &*patch), (&names[1], "patchesStrategicMerge: [p.yaml]")];
            for files in [&files[..1], &files] {
                let run = Repository::with(files).run(&OUTSIDE.replace("80", "http"));
                assert!(!run.says(1, &["denied", "TCP/80"]).err.contains("second meaning"), "{}", run.err);
            }
        }
        let repository = Repository::with(&[("p.yaml", &patch)]);
        repository.run("diff -f DIR/base --with DIR/p.yaml").says(0, &["is partial"]);
    }
}

#[test]
fn a_patch_that_changes_labels_is_named_in_a_folder_and_merged_as_a_change() {
    let patch = partial("mill", "wheel", "template: {metadata: {labels: {app: null, tier: back}}}");
    let inline = "patches:\n- target: {kind: Deployment, name: wh.*}\n  patch: '[{op: remove, path: /spec/template/metadata/labels/app}]'";
    for files in [
        &[("prod/p.yaml", &*patch)][..],
        &[("prod/p.yaml", &patch), ("prod/kustomization.yaml", "patches: [{path: p.yaml}]")],
        &[("prod/kustomization.yaml", inline)],
    ] {
        let said =
            ["denied", "gives mill/Deployment/wheel of", "apps.yaml:2 a second meaning", "`kustomize build`"];
        Repository::with(files).run(OUTSIDE).says(1, &said);
    }
    let repository = Repository::with(&[("p.yaml", &patch)]);
    let line = "explain 203.0.113.9 mill/wheel -p http -f DIR/base --with DIR/p.yaml";
    repository.run(line).says(0, &["allowed", "TCP/80"]);
}

#[test]
fn a_policy_with_two_meanings_gives_no_verdict() {
    let open = policy("mill/closed", "ingress: [{}]");
    let audit = |patch: &str| format!("patches: [{{target: {{name: closed}}, patch: '{patch}'}}]");
    let merged = audit("metadata: {annotations: {podfence/audit: \"true\"}}");
    let added = audit("[{op: add, path: /metadata/annotations/podfence~1audit, value: \"true\"}]");
    let moved = audit("[{op: replace, path: /metadata/namespace, value: barn}]");
    let operations = "patchesJson6902: [{path: p.json, target: {kind: NetworkPolicy, name: closed}}]";
    for files in [
        &[("prod/p.yaml", &*open)][..],
        &[("prod/kustomization.yaml", &merged)],
        &[("prod/kustomization.yaml", &added)],
        &[("prod/kustomization.yaml", &moved)],
        &[("prod/p.yaml", &open), ("prod/kustomization.yaml", "patches: [{path: p.yaml}]")],
        &[
            ("prod/p.json", r#"[{"op": "add", "path": "/spec/ingress", "value": [{}]}]"#),
            ("prod/kustomization.yaml", operations),
        ],
    ] {
        let repository = Repository::with(files);
        repository.run(OUTSIDE).says(2, &["closed.yaml:2", "`kustomize build` of one overlay"]);
        repository.run("lint -f DIR").says(1, &["barn/loft", "note[unchecked]", "2 findings"]);
        repository.run(&format!("{OUTSIDE} --exclude prod")).says(1, &["denied"]);
    }
}

#[test]
fn a_finding_that_an_unread_policy_may_make_false_is_a_note() {
    let to_mill = "to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: mill}}}]";
    let out = policy("barn/out", &format!("policyTypes: [Egress], egress: [{{{to_mill}}}]"));
    let lint = |namespace: &str| {
        let unread = selecting("${APP}").replace("mill", namespace);
        let idle = deployment("pond", "idle", "app: idle");
        Repository::with(&[("a.yaml", &out), ("b.yaml", &idle), ("more.yaml", &unread)]).run("lint -f DIR")
    };
    lint("mill").says(1, &["error[dns-blocked]", "note[one-sided]", "either direction\n"]);
    lint("barn").says(1, &["note[dns-blocked]", "warning[one-sided]", "more.yaml)"]);
    lint("pond").says(1, &["error[dns-blocked]", "either direction, as far as the policies are known"]);
}

#[test]
fn files_are_not_compared_where_one_policy_has_two_definitions() {
    let admin = |name: &str, actions: &[&str]| {
        let rules =
            actions.iter().map(|action| format!("{{action: {action}, from: [{{namespaces: {{}}}}]}},"));
        let spec = format!(
            "tier: Admin, priority: 1, subject: {{namespaces: {{}}}}, ingress: [{}]",
            String::from_iter(rules)
        );
        format!(
            "{{apiVersion: policy.networking.k8s.io/v1beta1, kind: ClusterNetworkPolicy, metadata: {{name: {name}}}, spec: {{{spec}}}}}"
        )
    };
    let texts = [admin("a", &["Accept"]), admin("b", &["Deny", "Pass"]), admin("a", &["Pass"])];
    let files = [("a.yaml", &*texts[0]), ("b.yaml", &texts[1]), ("c.yaml", &texts[2])];
    let run = Repository::with(&files[..2]).run("lint -f DIR");
    assert!(!run.says(1, &["warning[shadowed-rule]", "warning[equal-priority]"]).out.contains("note[sh"));
    Repository::with(&files).run("lint -f DIR").says(
        1,
        &[
            "note[equal-priority]",
            "note[shadowed-rule]: it is never reached: the Accept of ClusterNetworkPolicy a ",
            "warning[shadowed-rule]: it is never reached: the Deny of ClusterNetworkPolicy b ",
        ],
    );
}

#[test]
fn only_a_definition_that_differs_is_a_second_one() {
    let service =
        |port| format!("{{kind: Service, metadata: {{name: s}}, spec: {{ports: [{{port: {port}}}]}}}}");
    assert_eq!(Repository::with(&[("a.yaml", &service(1)), ("b.yaml", &service(1))]).run(OUTSIDE).err, "");
    let run = Repository::with(&[("a.yaml", &service(1)), ("b.yaml", &service(2))]).run(OUTSIDE);
    run.says(1, &["b.yaml:1: default/Service/s replaces its definition", "`kustomize build`"]);
}

#[test]
fn exclude_matches_a_name_or_a_path() {
    let open = policy("mill/open", "podSelector: {}, ingress: [{}]");
    let repository = Repository::with(&[("test/data/open.yaml", &open)]);
    let code = |globs: &str| repository.run(&format!("{OUTSIDE} --exclude {globs}")).code;
    for glob in
        ["test", "data/", "./test/data", "op*.yaml", "**/data/*.{yaml,yml}", "DIR/test", "x --exclude test"]
    {
        assert_eq!(code(glob), 1, "{glob}");
    }
    for glob in ["tes", "test/*.yaml", "data/open.yaml"] {
        assert_eq!(code(glob), 0, "{glob}");
    }
    repository.run("diff DIR/base DIR").says(1, &["opened"]);
    repository.run("diff DIR/base DIR --exclude test").says(0, &[]);
    repository.run("lint -f DIR --exclude a[").says(2, &["'a['", "unclosed character class"]);
}

#[test]
fn the_name_of_a_skipped_file_stays_text() {
    let repository =
        Repository::with(&[("a\u{1b}[2J.yaml", "a: b"), ("b\u{1b}[2J.yaml", &selecting("${\u{202e}}"))]);
    let run = repository.run("lint -f DIR");
    run.says(1, &["a\\u{1b}[2J.yaml", "b\\u{1b}[2J.yaml", "202e"]);
    assert!(!format!("{}{}", run.out, run.err).contains(['\u{1b}', '\u{202e}']));
}
