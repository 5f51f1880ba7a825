//! The commands that answer questions, on a real API server and beside real packets.

use std::fs;

use fixtures::Pod;
use netns::Service::Udp;
use podfence_e2e::{BRIDGED, Bed, ControlPlane, ROUTED, crd, eventually, podfence};
use serde_json::{Value, json};

use crate::support::*;

/// The exit code, the output as JSON, and the warnings. `FILE` in the line holds `file`.
fn ask(control: &ControlPlane, user: &str, line: &str, file: &str) -> (i32, Value, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("config"), control.kubeconfig(user)).unwrap();
    fs::write(folder.path().join("FILE"), file).unwrap();
    let mut command = control.netns.command(podfence());
    let output = command
        .env_clear()
        .env("KUBECONFIG", "config")
        .current_dir(&folder)
        .args(line.split(' '))
        .arg("-o=json")
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        serde_json::from_slice(&output.stdout).unwrap_or_default(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn explain_agrees_with_packets_and_its_fix_and_what_is_suggested_let_them_through() {
    let mut bed = Bed::start();
    let (client, server) = (bed.pod("a/client", BRIDGED), bed.pod("b/server", ROUTED));
    let [fixed, suggested, closed] = [80, 81, 82].map(|port| probes(&[(&client, &server, Udp(port))]));
    bed.enforce(&[deny_all("a"), deny_all("b")], &[], &[&fixed[..], &suggested, &closed].concat());
    let explain = |bed: &Bed, port| {
        ask(&bed.control, "admin", &format!("explain a/client b/server --port={port}/udp"), "")
    };

    let (code, answer, warnings) = explain(&bed, 80);
    assert_eq!(
        (code, &*warnings, &answer["paths"][0]["egress"]["policies"][0]["name"]),
        (1, "", &json!("deny-all"))
    );
    bed.apply(answer["fix"].as_array().unwrap());
    bed.expect(&fixed, &[&suggested[..], &closed].concat());

    bed.agent(BRIDGED).await_flow(&json!({"port": 81}));
    let flows = bed.agent(BRIDGED).run(&["flows", "-o=json", "--port=81"]).unwrap();
    let (code, list, _) = ask(&bed.control, "admin", "suggest FILE", &flows);
    assert_eq!(code, 0);
    let (code, diff, _) = ask(&bed.control, "admin", "diff -f FILE", &list.to_string());
    assert_eq!(
        (code, &diff["opened"][0]["ports"], &diff["opened"][1], &diff["closed"]),
        (1, &json!(["UDP/81"]), &Value::Null, &json!([]))
    );
    bed.apply(list["items"].as_array().unwrap());
    bed.expect(&[fixed, suggested].concat(), &closed);
    assert_eq!([80, 81, 82].map(|port| explain(&bed, port).0), [0, 0, 1]);
}

#[test]
fn a_cluster_gives_the_answers_of_its_files_over_several_pages() {
    let mut control = ControlPlane::take();
    let world = fixtures::random::World::new(7);
    control.api.follow(&world);
    (0..501)
        .for_each(|index| control.api.apply(&ingress(&format!("many/p{index:03}"), json!([udp(index + 1)]))));
    control.api.apply(&Pod::new("many/p500", 0, 99).0);
    let files = json!(Vec::from_iter(control.api.applied())).to_string();
    let (code, live, _) = ask(&control, "admin", "reach --context=test", "");
    assert!(code == 0 && live.to_string().contains("UDP/501"));
    assert_eq!(live, ask(&control, "admin", "reach -f FILE", &files).1);
    assert_eq!(ask(&control, "admin", "diff FILE", &files).0, 0);

    let (code, _, error) = ask(&control, "admin", "reach --context=other", "");
    assert!(code == 2 && error.contains("other"), "{error}");
    let (code, _, error) = ask(&control, "stranger", "reach", "");
    assert!(code == 2 && error.contains("401"), "{error}");
}

#[test]
fn what_may_not_be_read_is_unknown_and_never_absent() {
    let mut control = ControlPlane::take();
    let by_team = json!([{"from": [{"namespaceSelector": {"matchLabels": {"team": "x"}}}]}]);
    [Pod::new("a/one", 0, 2).0, Pod::new("a/two", 0, 3).0, ingress("a/two", by_team)]
        .iter()
        .for_each(|object| control.api.apply(object));
    let question = "explain a/one a/two --port=80";
    let kinds = |answer: &Value| {
        Vec::from_iter(answer["unknown"].as_array().unwrap().iter().map(|gap| gap["kind"].to_string()))
            .join(" ")
    };

    // This user may read no controller and no Service, and no verdict between pods rests on those.
    let (code, answer, warnings) = ask(&control, "changing", question, "");
    assert!(
        code == 1 && kinds(&answer).is_empty() && warnings.contains("Deployment objects are unknown"),
        "{warnings}"
    );
    let (code, _, error) = ask(&control, "changing", "explain a/one a/service/front", "");
    assert!(
        code == 2 && error.contains("cannot tell what is meant, since Service objects are unknown"),
        "{error}"
    );
    assert_eq!(ask(&control, "changing", "lint --ignore=unisolated,unmatched-selector", "").0, 2);
    assert_eq!(ask(&control, "admin", "lint --ignore=unisolated,unmatched-selector", "").0, 0);
    let route = json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": "i"}, "spec": {"defaultBackend": {"service": {"name": "none"}}}});
    for (user, code, status) in [("changing", 2, "unknown"), ("admin", 0, "not-found")] {
        let (got, graph, _) =
            ask(&control, user, "graph --view=declarations --with=FILE", &route.to_string());
        assert_eq!(
            (got, &graph["edges"][1]["to"], &graph["edges"][1]["status"]),
            (code, &json!("default/Service/none"), &json!(status))
        );
    }

    for (resource, kind) in [
        ("networkpolicies", "NetworkPolicy"),
        ("clusternetworkpolicies", "ClusterNetworkPolicy"),
        ("namespaces", "Namespace"),
    ] {
        control.permit(resource, false);
        let ((code, answer, _), (reach_code, listed, _)) =
            (ask(&control, "changing", question, ""), ask(&control, "changing", "reach", ""));
        control.permit(resource, true);
        assert_eq!(
            (code, &answer["verdict"], kinds(&answer), &answer["fix"]),
            (2, &json!("unknown"), format!("{kind:?}"), &json!([]))
        );
        assert_eq!((reach_code, listed), (2, Value::Null));
    }
}

#[test]
fn rights_in_one_namespace_answer_for_that_one() {
    let mut control = ControlPlane::take();
    [Pod::new("own/one", 0, 2).0, Pod::new("own/two", 0, 3).0, Pod::new("b/far", 0, 4).0, deny_all("own")]
        .iter()
        .for_each(|object| control.api.apply(object));
    let rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/own/rolebindings";
    let binding = json!({"metadata": {"name": "own"}, "roleRef": {"kind": "ClusterRole", "name": "lister"}, "subjects": [{"kind": "User", "name": "nobody"}]});
    control.api.request("POST", rbac, &binding);
    let question = "explain own/one own/two --port=80";
    let answer = eventually(|| {
        Some(ask(&control, "nobody", question, "").1)
            .filter(|answer| answer["paths"][0]["allowed"] == false)
            .ok_or("no rights yet")
    });
    assert_eq!(answer["unknown"][0]["kind"], "ClusterNetworkPolicy");

    control.api.set_crd(None);
    assert_eq!(ask(&control, "nobody", question, "").0, 1);
    let (code, _, error) = ask(&control, "nobody", "explain own/one b/far --port=80", "");
    assert!(code == 2 && error.contains("Pod objects outside own are unknown"), "{error}");
    let (code, listed, _) = ask(&control, "nobody", "reach -n own", "");
    assert!(code == 2 && listed["unknown"].is_array());
    control.api.request("DELETE", &format!("{rbac}/own"), &Value::Null);
}

#[test]
fn controllers_services_and_custom_routes_are_read_from_the_cluster() {
    let mut control = ControlPlane::take();
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a", "ports": [{"name": "http", "containerPort": 8080}]}]}});
    control.api.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "site", "name": "front"}, "spec": {"selector": labels, "ports": [{"port": 80, "targetPort": "http"}]}}));
    let group = "gateway.networking.k8s.io";
    let version = json!({"name": "v1beta1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let made = [
        (
            "/apis/apps/v1/namespaces/site/deployments".into(),
            json!({"metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": labels}, "template": template}}),
        ),
        (
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions".into(),
            json!({
                "metadata": {"name": format!("httproutes.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}},
                "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "HTTPRoute", "plural": "httproutes"}, "versions": [version]},
            }),
        ),
        (
            format!("/apis/{group}/v1beta1/namespaces/site/httproutes"),
            json!({"apiVersion": format!("{group}/v1beta1"), "kind": "HTTPRoute", "metadata": {"name": "r"}, "spec": {"rules": [{"backendRefs": [{"name": "front", "port": 80}]}]}}),
        ),
    ];
    made.iter().for_each(|(path, object): &(String, _)| {
        drop(eventually(|| control.api.try_request("POST", path, object)))
    });

    let (code, answer, _) = ask(&control, "admin", "explain 203.0.113.1 site/front", "");
    assert_eq!(
        (code, &answer["paths"][0]["destination"], &answer["paths"][0]["port"]),
        (0, &json!("site/Deployment/web"), &json!("TCP/8080"))
    );
    let edges = eventually(|| {
        Some(ask(&control, "admin", "graph --view=declarations -n site", "").1["edges"].take())
            .filter(|edges| edges[1].is_object())
            .ok_or("no route yet")
    });
    assert_eq!(
        [&edges[0]["from"], &edges[0]["status"], &edges[1]["to"]],
        ["site/HTTPRoute/r", "resolved", "site/Deployment/web"]
    );
    for (path, object) in made.iter().rev() {
        control.api.request(
            "DELETE",
            &format!("{path}/{}", object["metadata"]["name"].as_str().unwrap()),
            &Value::Null,
        );
    }
}

#[test]
fn a_fix_has_the_version_that_the_cluster_serves_and_else_the_newest() {
    let mut control = ControlPlane::take();
    let denial = tiered("Admin", "p", "server", &[acts("Deny", "from", pods("client"), 80)]);
    let objects = [Pod::new("a/client", 0, 2).0, Pod::new("a/server", 0, 3).0, denial];
    let version_of_fix = |control: &ControlPlane, flags: &str, file: &str| {
        let (code, answer, _) =
            ask(control, "admin", &format!("explain a/client a/server --port=80/udp{flags}"), file);
        assert_eq!(code, 1);
        answer["fix"][0]["apiVersion"].as_str().unwrap().replace("policy.networking.k8s.io/", "")
    };
    for (versions, wanted) in
        [(&[("v1alpha2", true)][..], "v1alpha2"), (&[("v1alpha2", true), ("v1beta1", true)], "v1beta1")]
    {
        control.api.set_crd(Some(crd::with_versions(versions)));
        objects.iter().for_each(|object| control.api.apply(object));
        eventually(|| (version_of_fix(&control, "", "") == wanted).then_some(()).ok_or(wanted));
    }
    let old_file = json!(objects).to_string().replace("v1beta1", "v1alpha2");
    assert_eq!(version_of_fix(&control, " -f FILE", &old_file), "v1beta1");
}
