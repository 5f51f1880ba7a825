//! What kustomizations make of the objects of a folder.

use crate::{
    policy,
    repositories::{Repository, deployment},
};

const BASE: (&str, &str) = ("base/kustomization.yaml", "resources: [apps.yaml, closed.yaml]");

fn from_outside(repository: &Repository, to: &str) -> crate::Run {
    repository.run(&format!("explain 203.0.113.9 {to} -p 80 -f DIR"))
}

#[test]
fn applications_that_name_no_namespace_get_that_of_their_kustomization() {
    let app = deployment("''", "gate", "app: gate");
    let closed = app.clone() + &policy("''/closed", "podSelector: {}");
    let repository = Repository::with(&[
        ("one/all.yaml", &app),
        ("one/kustomization.yaml", "{namespace: one, resources: [all.yaml]}"),
        ("two/all.yaml", &closed),
        ("two/kustomization.yaml", "{namespace: two, resources: [all.yaml]}"),
    ]);
    from_outside(&repository, "one/gate").says(0, &["allowed"]);
    from_outside(&repository, "two/gate").says(1, &["denied"]);
    from_outside(&repository, "default/gate").says(2, &[]);
    repository.run("explain 203.0.113.9 default/gate -p 80 -f DIR/two/all.yaml").says(1, &["denied"]);
}

#[test]
fn flux_and_argo_cd_give_a_folder_its_namespace() {
    let app = deployment("''", "gate", "app: gate");
    let closed = app.clone() + &policy("''/closed", "podSelector: {}");
    let flux = "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: a}, \
        spec: {path: ./apps/one, targetNamespace: one}}";
    let argo = "{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: b}, \
        spec: {source: {path: apps/two}, destination: {namespace: two}}}";
    let repository = Repository::with(&[
        ("sync/all.yaml", &format!("{flux}\n---\n{argo}")),
        ("apps/one/deep/all.yaml", &app),
        ("apps/two/all.yaml", &(closed + &deployment("own", "gate", "app: gate"))),
        ("apps/two/kustomization.yaml", "resources: [all.yaml]"),
    ]);
    for (to, code) in [("one/gate", 0), ("two/gate", 1), ("own/gate", 0), ("default/gate", 2)] {
        from_outside(&repository, to).says(code, &[]);
    }
}

#[test]
fn a_policy_that_may_be_applied_otherwise_or_not_at_all_is_unknown() {
    let (app, closed) = (deployment("one", "gate", "app: gate"), policy("one/closed", "podSelector: {}"));
    let both = "resources: [app.yaml, closed.yaml]";
    let flux = |spec| {
        format!(
            "{{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {{name: a}}, spec: {{path: ./one, {spec}}}}}"
        )
    };
    let argo = |source| {
        format!(
            "{{apiVersion: argoproj.io/v1alpha1, kind: ApplicationSet, metadata: {{name: a}}, spec: {{template: {{spec: {{sources: [{{path: one, {source}}}]}}}}}}}}"
        )
    };
    for (kustomization, sync, code, said) in [
        (both.into(), flux("prune: true"), 1, "denied"),
        (both.into(), argo("kustomize: {namespace: two}"), 2, "there is no"),
        ("resources: [app.yaml]".into(), String::new(), 2, "no kustomization lists"),
        (format!("{both}\ntransformers: [t.yaml]"), String::new(), 2, "has transformers"),
        (
            format!("{both}\nreplacements: [targets: [select: {{kind: NetworkPolicy}}]]"),
            String::new(),
            2,
            "has replacements",
        ),
        (
            format!("{both}\nreplacements: [targets: [select: {{kind: ConfigMap}}]]"),
            String::new(),
            1,
            "denied",
        ),
        (both.into(), flux("targetNamespace: '${NS}'"), 2, "with a variable"),
        (
            both.into(),
            flux("patches: [{target: {name: closed}, patch: 'spec: {ingress: [{}]}'}]"),
            2,
            "a second meaning",
        ),
        (both.into(), argo("directory: {exclude: closed.yaml}"), 2, "directory.exclude"),
    ] {
        let files = [
            ("one/app.yaml", &*app),
            ("one/closed.yaml", &closed),
            ("one/Kustomization", &kustomization),
            ("sync.yaml", &sync),
        ];
        from_outside(&Repository::with(&files), "one/gate").says(code, &[said]);
    }
}

#[test]
fn a_base_is_read_in_the_namespace_of_each_overlay() {
    let open = policy("mill/open", "podSelector: {}, ingress: [{}]");
    let patch = "patches: [{target: {namespace: inner, name: closed}, patch: 'spec: {ingress: [{}]}'}]";
    let patched = format!("{{namespace: prod, resources: [../base], {patch}}}");
    let mut files = [
        ("base/kustomization.yaml", "{namespace: inner, resources: [apps.yaml, closed.yaml]}"),
        ("dev/open.yaml", &open),
        ("dev/kustomization.yaml", "{namespace: dev, bases: [../base], resources: [open.yaml]}"),
        ("prod/kustomization.yaml", "{namespace: prod, resources: [../base]}"),
    ];
    let repository = Repository::with(&files);
    from_outside(&repository, "dev/wheel").says(0, &["allowed"]);
    from_outside(&repository, "prod/wheel").says(1, &["denied"]);
    from_outside(&repository, "inner/wheel").says(2, &[]);
    files[3].1 = &patched;
    from_outside(&Repository::with(&files), "prod/wheel").says(2, &["a second meaning"]);
}

#[test]
fn labels_reach_templates_and_selectors_as_the_kustomization_asks() {
    let by_tier = policy("barn/tier", "podSelector: {matchLabels: {tier: back}}");
    let other = deployment("mill", "other", "app: wheel");
    // Whether the label is given to the pods of `loft`, and whether it narrows the policy of `wheel`.
    for (labels, codes) in [
        ("labels: [{pairs: {tier: back}}]", [0, 1]),
        ("labels: [{pairs: {tier: back}, includeTemplates: true}]", [1, 1]),
        ("labels: [{pairs: {tier: back}, includeSelectors: true}]", [1, 0]),
        ("commonLabels: {tier: back}", [1, 0]),
        ("components: [../part]", [1, 0]),
    ] {
        let repository = Repository::with(&[
            ("base/kustomization.yaml", &format!("{}\n{labels}", BASE.1)),
            ("part/kustomization.yaml", "{kind: Component, commonLabels: {tier: back}}"),
            ("a.yaml", &by_tier),
            ("b.yaml", &other),
        ]);
        assert_eq!(
            ["barn/loft", "mill/other"].map(|to| from_outside(&repository, to).code),
            codes,
            "{labels}"
        );
    }
}

#[test]
fn common_labels_cut_a_policy_off_from_the_pods_of_others() {
    let dns = "to: [{namespaceSelector: {}, podSelector: {matchLabels: {k8s-app: kube-dns}}}]";
    let out = policy("mill/out", &format!("policyTypes: [Egress], egress: [{{{dns}}}]"));
    let lint = |labels: &str| {
        let kustomization = format!("resources: [out.yaml, base]\n{labels}");
        Repository::with(&[BASE, ("out.yaml", &out), ("kustomization.yaml", &kustomization)])
            .run("lint -f DIR --fail-on warning")
    };
    assert!(!lint("labels: [{pairs: {team: a}}]").says(0, &[]).err.contains("adds its labels"));
    lint("commonLabels: {team: a}")
        .says(1, &["error[dns-blocked]", "out.yaml:2: a kustomization adds its labels"]);
}

#[test]
fn the_callers_of_a_service_follow_it_to_its_namespace() {
    let service = "service: {namespace: mill, name: wheel}";
    let callers = format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: wheel}}, spec: {{selector: {{app: wheel}}, ports: [{{port: 443}}]}}}}
---
{{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {{name: a}}, spec: {{{service}}}}}
---
{{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {{name: b}}, webhooks: [{{clientConfig: {{{service}}}}}]}}"
    );
    let prod = "{namespace: prod, resources: [../base, callers.yaml]}";
    Repository::with(&[BASE, ("prod/callers.yaml", &callers), ("prod/kustomization.yaml", prod)])
        .run("lint -f DIR")
        .says(1, &["its API is unavailable", "it matches are refused", "prod/Deployment/wheel"]);
}

#[test]
fn no_verdict_rests_on_what_overlays_of_one_namespace_disagree_in() {
    let sealed = policy("mill/sealed", "podSelector: {}, policyTypes: [Egress]");
    for (prod, cause, dns) in [
        (
            "{resources: [../base], commonLabels: {stage: prod}}",
            "overlays give this different labels",
            "note",
        ),
        ("resources: [../base, sealed.yaml]", "only some overlays have this policy", "error"),
    ] {
        let repository = Repository::with(&[
            BASE,
            ("dev/kustomization.yaml", "resources: [../base]"),
            ("prod/kustomization.yaml", prod),
            ("prod/sealed.yaml", &sealed),
        ]);
        from_outside(&repository, "mill/wheel").says(2, &[cause, "`kustomize build`"]);
        repository.run("lint -f DIR").says(1, &["note[unchecked]", &format!("{dns}[dns-blocked]")]);
        let unlisted = if prod.contains("sealed") { "" } else { " --exclude sealed.yaml" };
        repository
            .run(&format!("explain 203.0.113.9 mill/wheel -p 80 -f DIR --exclude dev{unlisted}"))
            .says(1, &["denied"]);
    }
}

#[test]
fn a_base_that_is_not_in_the_input_is_named() {
    let gate = deployment("mill", "gate", "app: wheel");
    for (base, code) in [("../base", 2), ("https://example.com/base", 0)] {
        let kustomization = format!("resources: ['{base}', gate.yaml]");
        Repository::with(&[BASE, ("prod/gate.yaml", &gate), ("prod/kustomization.yaml", &kustomization)])
            .run("explain 203.0.113.9 mill/gate -p 80 -f DIR/prod")
            .says(code, &[&format!("kustomization.yaml:1: {base} is not in the input")]);
    }
}

#[test]
fn a_resource_is_read_even_if_another_kustomization_patches_with_it() {
    let repository =
        Repository::with(&[BASE, ("prod/kustomization.yaml", "patches: [{path: ../base/apps.yaml}]")]);
    from_outside(&repository, "mill/wheel").says(1, &["denied"]);
}

#[test]
fn kustomizations_in_a_circle_give_no_verdict() {
    let repository = Repository::with(&[
        ("base/kustomization.yaml", "resources: [., ., closed.yaml]"),
        ("prod/kustomization.yaml", "resources: [../base]"),
    ]);
    from_outside(&repository, "mill/wheel").says(2, &["in a circle"]);
}
