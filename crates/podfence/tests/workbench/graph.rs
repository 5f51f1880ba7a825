use serde_json::Value;

use crate::{podfence, policy, shop};

/// Each edge of the declarations as `FROM TYPE TO FIELD STATUS`.
fn declared(change: &str) -> Vec<String> {
    let graph = shop("graph --view declarations -o json", change).says(0, &[]).json();
    let line = |edge: &Value| {
        ["from", "type", "to", "field", "status"].map(|key| edge[key].as_str().unwrap_or("-")).join(" ")
    };
    graph["edges"].as_array().unwrap().iter().map(line).collect()
}

#[track_caller]
fn assert_declared(change: &str, wanted: &[&str]) {
    let edges = declared(change);
    for edge in wanted {
        assert!(edges.iter().any(|each| each.ends_with(edge)), "{edge} is not in {edges:#?}");
    }
}

#[test]
fn declarations_show_what_each_policy_selects_and_the_way_in() {
    assert_declared(
        "",
        &[
            "shop/NetworkPolicy/db selects shop/StatefulSet/db spec.podSelector resolved",
            "shop/NetworkPolicy/db policy-peer shop/CronJob/report spec.ingress[0].from[2] resolved",
            "payments/NetworkPolicy/charge policy-peer Addresses/198.51.100.0/24 spec.egress[0].to[0] resolved",
            "edge/NetworkPolicy/proxy policy-peer AllPeers/all peers spec.ingress[0] resolved",
            "ClusterNetworkPolicy/platform policy-peer Selector/pods with k8s-app=kube-dns in kube-system spec.egress[0].to[0] not-found",
            "edge/Gateway/public class GatewayClass/proxy spec.gatewayClassName resolved",
            "edge/Gateway/public tls edge/Secret/shop-tls spec.listeners[0].tls.certificateRefs[0] unknown",
            "edge/HTTPRoute/shop parent edge/Gateway/public spec.parentRefs[0] resolved",
            "edge/HTTPRoute/shop backend shop/Service/web spec.rules[0].backendRefs[0] resolved",
            "shop/ReferenceGrant/edge permits shop/Service/web spec.to resolved",
            "shop/Service/web endpoints shop/Deployment/web spec.selector resolved",
        ],
    );
}

#[test]
fn each_reference_has_its_status() {
    let gateway = "apiVersion: gateway.networking.k8s.io/v1";
    let change = format!(
        "{{{gateway}, kind: HTTPRoute, metadata: {{namespace: edge, name: r}}, spec: {{
          parentRefs: [{{name: public, sectionName: http}}, {{name: public, group: networking.istio.io}}, {{name: none}}],
          rules: [{{backendRefs: [{{namespace: shop, name: db}}, {{namespace: shop, name: web, port: 81}}, {{kind: Bucket, group: example.com, name: b}}]}}]}}}}
---\n{{{gateway}, kind: HTTPRoute, metadata: {{namespace: shop, name: r}}, spec: {{parentRefs: [{{namespace: edge, name: public}}, {{namespace: edge, name: shared}}]}}}}
---\n{{{gateway}, kind: Gateway, metadata: {{namespace: edge, name: shared}}, spec: {{gatewayClassName: none, listeners: [{{name: a,
          allowedRoutes: {{namespaces: {{from: Selector, selector: {{matchLabels: {{kubernetes.io/metadata.name: shop}}}}}}}}, tls: {{certificateRefs: [{{namespace: shop, name: s}}]}}}}]}}}}
---\n{{{gateway}, kind: BackendTLSPolicy, metadata: {{namespace: shop, name: t}}, spec: {{targetRefs: [{{group: '', kind: Service, name: web}}],
          validation: {{caCertificateRefs: [{{group: '', kind: ConfigMap, name: ca}}, {{group: '', kind: ConfigMap, name: none}}]}}}}}}
---\n{{kind: ConfigMap, metadata: {{namespace: shop, name: ca}}}}
---\n{{kind: Secret, metadata: {{namespace: shop, name: s}}, data: {{key: hush}}}}
---\n{{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {{name: main, annotations: {{ingressclass.kubernetes.io/is-default-class: 'true'}}}}}}
---\n{{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {{namespace: shop, name: i}}, spec: {{tls: [{{secretName: s}}],
          defaultBackend: {{resource: {{apiGroup: example.com, kind: Bucket, name: b}}}},
          rules: [{{http: {{paths: [{{backend: {{service: {{name: web, port: {{number: 80}}}}}}}}, {{backend: {{service: {{name: none}}}}}}]}}}}]}}}}"
    );
    assert_declared(
        &change,
        &[
            "edge/HTTPRoute/r parent edge/Gateway/public spec.parentRefs[0] not-found",
            "edge/Gateway.networking.istio.io/public spec.parentRefs[1] unsupported",
            "edge/Gateway/none spec.parentRefs[2] not-found",
            "shop/Service/db spec.rules[0].backendRefs[0] not-permitted",
            "shop/Service/web spec.rules[0].backendRefs[1] not-found",
            "edge/Bucket.example.com/b spec.rules[0].backendRefs[2] unsupported",
            "shop/HTTPRoute/r parent edge/Gateway/public spec.parentRefs[0] not-permitted",
            "shop/HTTPRoute/r parent edge/Gateway/shared spec.parentRefs[1] resolved",
            "GatewayClass/none spec.gatewayClassName not-found",
            "shop/Secret/s spec.listeners[0].tls.certificateRefs[0] not-permitted",
            "tls-target shop/Service/web spec.targetRefs[0] resolved",
            "tls-ca shop/ConfigMap/ca spec.validation.caCertificateRefs[0] resolved",
            "tls-ca shop/ConfigMap/none spec.validation.caCertificateRefs[1] not-found",
            "class IngressClass/main spec.ingressClassName resolved",
            "tls shop/Secret/s spec.tls[0].secretName unknown",
            "spec.defaultBackend.resource unsupported",
            "shop/Service/web spec.rules[0].http.paths[0].backend.service resolved",
            "shop/Service/none spec.rules[0].http.paths[1].backend.service not-found",
        ],
    );
}

#[test]
fn a_connection_is_explained_by_each_rule_that_adds_a_port() {
    let change =
        policy("shop/more", "podSelector: {matchLabels: {app: proxy}}, ingress: [{ports: [{port: 8444}]}]")
            .replace("shop", "edge");
    let graph = shop("graph -o json", &change).json();
    assert_eq!((&graph["grouped"], graph["edges"].as_array().unwrap().len()), (&false.into(), 26));
    assert_eq!(graph["edges"][0]["label"], "TCP/8443-8444");
    let reasons = graph["edges"][0]["explanation"].to_string();
    assert!(
        reasons.contains("on TCP/8444: allowed by NetworkPolicy edge/more spec.ingress[0]")
            && reasons.contains("on TCP/8443: allowed by NetworkPolicy edge/proxy")
    );
}

#[test]
fn past_the_budget_it_groups_by_namespace_and_says_so() {
    for format in ["dot", "mermaid", "json", "html"] {
        let run = shop(&format!("graph --max-edges 25 -o {format}"), "");
        assert!(
            run.out.contains("Grouped by namespace")
                && run.out.contains("9 × connection")
                && !run.out.contains("checkout"),
            "{}",
            run.out
        );
        assert!(!shop(&format!("graph --max-edges 26 -o {format}"), "").says(0, &[]).out.contains("Grouped"));
    }
    assert_eq!(
        podfence("graph -f examples/shop -n payments -o json", "").json()["edges"].as_array().unwrap().len(),
        3
    );
}
