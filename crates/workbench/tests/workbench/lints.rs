//! For each lint, examples that fire and near ones that do not.

use fixtures::random::{World, flows};
use podfence_workbench::{
    inventory::Inventory,
    lint::{Finding, Lint, lint},
};

use crate::{
    lint_causes,
    support::{inventory, inventory_of, model, objects, with_matrix},
};

const APPLICATION: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: ops, labels: {team: ops}}}
---
{apiVersion: v1, kind: Pod, metadata: {namespace: ops, name: probe, labels: {app: probe}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {app: web}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: db, labels: {app: db}}, spec: {containers: [{ports: [{name: sql, containerPort: 5432}]}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {selector: {app: db}, ports: [{name: front, port: 80, targetPort: sql, nodePort: 30080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: example.com}}
";

/// Expands the short forms of the examples. A line is a policy: `np NAME SPEC` or `cnp NAME SPEC`.
fn expand(example: &str) -> String {
    let policies = example.lines().map(|line| {
        let [kind, name, spec] = line.trim().splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let head = match kind {
            "np" => "apiVersion: networking.k8s.io/v1, kind: NetworkPolicy",
            _ => "apiVersion: policy.networking.k8s.io/v1alpha2, kind: ClusterNetworkPolicy",
        };
        format!("---\n{{{head}, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n")
    });
    let selectors =
        [("DB", "app: db"), ("WEB", "app: web"), ("TYPO", "app: wbe"), ("DNS", "k8s-app: kube-dns")];
    let text = selectors.iter().fold(String::from_iter(policies), |text, (short, labels)| {
        text.replace(short, &format!("podSelector: {{matchLabels: {{{labels}}}}}"))
    });
    text.replace("OPS", "namespaceSelector: {matchLabels: {team: ops}}").replace("ALL", "{namespaces: {}}")
}

fn findings(inventory: &Inventory) -> Vec<Finding> {
    with_matrix(inventory, None, |matrix| lint(matrix, 30000..=32767))
}

/// The lint, the example, the field that it names, and the edit after which it is silent.
const EXAMPLES: &[(Lint, &str, &str, [&str; 2])] = &[
    (
        Lint::DNS_BLOCKED,
        "np a WEB, egress: [{ports: [{port: 53}]}]",
        "spec.podSelector",
        ["53", "53, protocol: UDP"],
    ),
    (
        Lint::DNS_BLOCKED,
        "np a WEB, egress: [{to: [{DNS}]}]",
        "spec.podSelector",
        ["{DNS}", "{DNS, namespaceSelector: {}}"],
    ),
    (
        Lint::DNS_BLOCKED,
        "np a WEB, egress: [{to: [{ipBlock: {cidr: 10.43.0.10/32}}]}]",
        "spec.podSelector",
        ["10.43.0.10", "169.254.20.10"],
    ),
    (
        Lint::DNS_BLOCKED,
        "cnp a tier: Admin, priority: 1, subject: ALL, egress: [{action: Deny, to: [ALL]}]",
        "spec.egress[0]",
        ["Deny", "Pass"],
    ),
    (
        Lint::DOMAIN_WITHOUT_DNS,
        "np a WEB, egress: [{ports: [{port: 53}]}] \n cnp b tier: Admin, priority: 1, subject: ALL, egress: [{action: Accept, to: [{domainNames: [example.com]}]}]",
        "spec.egress[0]",
        ["53", "53, protocol: UDP"],
    ),
    (
        Lint::DOMAIN_WITHOUT_DNS,
        "cnp a tier: Admin, priority: 1, subject: ALL, egress: [{action: Deny, to: [{networks: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16]}]}, {action: Accept, to: [{domainNames: [example.com]}]}]",
        "spec.egress[1]",
        ["10.0.0.0/8, ", ""],
    ),
    (
        Lint::SERVICE_DOMAIN,
        "cnp a tier: Admin, priority: 1, subject: ALL, egress: [{action: Accept, to: [{domainNames: [example.com, db.default.svc.cluster.local]}]}]",
        "spec.egress[0].to[0].domainNames[1]",
        ["cluster.local", "example.com"],
    ),
    (
        Lint::SERVICE_DOMAIN,
        "cnp a tier: Admin, priority: 1, subject: ALL, egress: [{action: Accept, to: [{domainNames: [db.default.svc.cluster.local]}]}]",
        "spec.egress[0].to[0].domainNames[0]",
        ["db.default", "alias.default"],
    ),
    (
        Lint::REDUNDANT_RULE,
        "cnp a tier: Admin, priority: 1, subject: ALL, egress: [{action: Accept, to: [{domainNames: ['*.example.com']}]}, {action: Accept, to: [{domainNames: [a.example.com]}]}]",
        "spec.egress[1]",
        ["a.example", "example"],
    ),
    (
        Lint::SHADOWED_RULE,
        "cnp a tier: Admin, priority: 1, subject: ALL, egress: [{action: Deny, to: [{networks: [0.0.0.0/0, '::/0']}]}, {action: Accept, to: [{domainNames: [example.com]}]}]",
        "spec.egress[1]",
        [", '::/0'", ""],
    ),
    (
        Lint::SPLIT_PEER,
        "np a DB, ingress: [{from: [{OPS}, {WEB}]}]",
        "spec.ingress[0].from[1]",
        ["}, {WEB", ", WEB"],
    ),
    (
        Lint::SPLIT_PEER,
        "np a DB, ingress: [{from: [{WEB}, {OPS}]}]",
        "spec.ingress[0].from[1]",
        ["WEB", "podSelector: {}"],
    ),
    (
        Lint::IGNORED_RULES,
        "np a DB, policyTypes: [Ingress], egress: [{}]",
        "spec.egress",
        ["egress: [{}]", "egress: []"],
    ),
    (
        Lint::IGNORED_RULES,
        "np a DB, policyTypes: [Egress], ingress: [{}]",
        "spec.ingress",
        ["Egress", "Egress, Ingress"],
    ),
    (Lint::UNMATCHED_SELECTOR, "np a TYPO", "spec.podSelector", ["TYPO", "WEB"]),
    (
        Lint::UNMATCHED_SELECTOR,
        "np a DB, ingress: [{from: [{OPS, WEB}]}]",
        "spec.ingress[0].from[0]",
        ["OPS, ", ""],
    ),
    (
        Lint::UNMATCHED_SELECTOR,
        "np a DB, egress: [{to: [{namespaceSelector: {}, TYPO}]}]",
        "spec.egress[0].to[0]",
        ["TYPO", "DNS"],
    ),
    (
        Lint::UNMATCHED_PORT_NAME,
        "np a DB, ingress: [{ports: [{port: front}]}]",
        "spec.ingress[0].ports[0]",
        ["front", "sql"],
    ),
    (
        Lint::UNMATCHED_PORT_NAME,
        "np a WEB, egress: [{to: [{DB}], ports: [{port: sql, protocol: UDP}]}]",
        "spec.egress[0].ports[0]",
        ["UDP", "TCP"],
    ),
    (
        Lint::UNMATCHED_PORT_NAME,
        "cnp a tier: Admin, priority: 1, subject: ALL, ingress: [{action: Deny, from: [ALL], protocols: [{destinationNamedPort: ssh}]}]",
        "spec.ingress[0].protocols[0]",
        ["ssh", "sql"],
    ),
    (
        Lint::DNS_BLOCKED,
        "np a WEB, egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}}]}]",
        "spec.podSelector",
        ["10.0.0.0/8", "169.254.169.254/32"],
    ),
    (
        Lint::DNS_BLOCKED,
        "np a WEB, egress: [{to: [{ipBlock: {cidr: 169.254.169.254/32}}]}]",
        "spec.podSelector",
        ["169.254/32", "25.10/32"],
    ),
    (
        Lint::SERVICE_PORT,
        "np a ingress: [{ports: [{port: 80}]}, {ports: [{port: 1}]}]",
        "spec.ingress[0].ports[0]",
        ["port: 1", "port: sql"],
    ),
    (
        Lint::SERVICE_PORT,
        "np a DB, ingress: [{ports: [{port: 80}]}]",
        "spec.ingress[0].ports[0]",
        ["DB", "WEB"],
    ),
    (
        Lint::SERVICE_PORT,
        "np a WEB, egress: [{to: [{DB}], ports: [{port: 80}]}]",
        "spec.egress[0].ports[0]",
        ["80", "5432"],
    ),
    (
        Lint::NODE_PORT,
        "np a DB, ingress: [{ports: [{port: 30080}]}]",
        "spec.ingress[0].ports[0]",
        ["30080", "5432"],
    ),
    (
        Lint::NODE_PORT,
        "np a WEB, ingress: [{ports: [{port: 32767}]}]",
        "spec.ingress[0].ports[0]",
        ["32767", "32768"],
    ),
    (
        Lint::ONE_SIDED,
        "np a WEB, egress: [{to: [{DB}]}] \n np b DB, ingress: [{from: [{OPS}]}]",
        "spec.egress[0].to[0]",
        ["OPS", "WEB"],
    ),
    (
        Lint::ONE_SIDED,
        "np a DB, ingress: [{from: [{WEB}]}] \n np b WEB, policyTypes: [Egress]",
        "spec.ingress[0].from[0]",
        ["Egress", "Ingress"],
    ),
    (
        Lint::ONE_SIDED,
        "np a WEB, egress: [{to: [{DB}], ports: [{port: 1}, {port: 2}]}] \n np b DB, ingress: [{ports: [{port: 1}]}]",
        "spec.egress[0].ports[1]",
        ["1}]}]", "1, endPort: 2}]}]"],
    ),
    (
        Lint::REDUNDANT_RULE,
        "np a DB, ingress: [{from: [{WEB}], ports: [{port: 5}]}] \n np b ingress: [{from: [{podSelector: {}}]}]",
        "spec.ingress[0]",
        ["{WEB}", "{OPS, WEB}"],
    ),
    (
        Lint::REDUNDANT_RULE,
        "np a DB, ingress: [{ports: [{port: sql}]}, {ports: [{port: sql}]}]",
        "spec.ingress[1]",
        ["sql}]}]", "5432}]}]"],
    ),
    (
        Lint::SHADOWED_RULE,
        "cnp a tier: Admin, priority: 1, subject: ALL, egress: [{action: Deny, to: [{networks: [10.0.0.0/8]}]}, {action: Accept, to: [{networks: [10.1.0.0/16]}]}]",
        "spec.egress[1]",
        ["10.1.", "11.1."],
    ),
    (
        Lint::SHADOWED_RULE,
        "np a DB, ingress: [{from: [{WEB}]}] \n cnp b tier: Admin, priority: 1, subject: ALL, ingress: [{action: Deny, from: [ALL]}]",
        "spec.ingress[0]",
        ["[{action", "[{action: Pass, from: [{pods: {WEB}}]}, {action"],
    ),
    (
        Lint::EQUAL_PRIORITY,
        "cnp a tier: Admin, priority: 1, subject: ALL, ingress: [{action: Deny, from: [ALL]}] \n cnp b priority: 1, tier: Admin, subject: ALL, ingress: [{action: Pass, from: [ALL]}]",
        "spec.priority",
        ["1, tier", "2, tier"],
    ),
    (
        Lint::EQUAL_PRIORITY,
        "cnp a tier: Admin, priority: 1, subject: {pods: {DB}}, ingress: [{action: Deny, from: [ALL]}] \n cnp b tier: Admin, priority: 1, subject: ALL, ingress: [{action: Pass, from: [ALL]}]",
        "spec.priority",
        ["subject: ALL", "subject: {pods: {WEB}}"],
    ),
    (
        Lint::OLD_CIDR,
        "np a DB, ingress: [{from: [{ipBlock: {cidr: 010.0.0.0/8}}]}]",
        "spec.ingress[0].from[0].ipBlock.cidr",
        ["010", "10"],
    ),
    (
        Lint::OLD_CIDR,
        "np a DB, ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.5/24]}}]}]",
        "spec.ingress[0].from[0].ipBlock.except[0]",
        ["/24", "/32"],
    ),
    (
        Lint::OLD_CIDR,
        "np a DB, ingress: [{from: [{ipBlock: {cidr: '::ffff:10.0.0.0/104'}}]}]",
        "spec.ingress[0].from[0].ipBlock.cidr",
        ["::ffff:10.0.0.0", "FD00:00ff::"],
    ),
    (
        Lint::UNISOLATED,
        "np a podSelector: {} \n cnp b tier: Baseline, priority: 1, subject: ALL, ingress: [{action: Accept, from: [ALL]}]",
        "",
        ["Accept", "Deny"],
    ),
];

#[test]
fn each_lint_fires_on_its_examples_and_not_on_those_near_them() {
    for (lint, example, field, [wrong, right]) in EXAMPLES {
        let fields = |example: &str| {
            let found = findings(&inventory_of(&format!("{APPLICATION}{}", expand(example))))
                .into_iter()
                .filter(|finding| finding.lint.id == lint.id);
            Vec::from_iter(found.map(|finding| finding.at.field.path))
        };
        assert_eq!(fields(example), [*field], "{}: {example}", lint.id);
        assert_eq!(fields(&example.replace(wrong, right)), [""; 0], "{}: near {example}", lint.id);
    }
    let docs = include_str!("../../../../docs/lint.md");
    for lint in Lint::ALL {
        // Those need a folder, and are tested with the commands.
        let is_tested = [Lint::UNREADABLE_POLICY, Lint::UNCHECKED].contains(&lint)
            || lint_causes::TESTED.contains(&lint)
            || EXAMPLES.iter().any(|(tested, ..)| *tested == lint);
        assert!(is_tested && docs.contains(&format!("`{}`", lint.id)), "{}", lint.id);
    }
}

#[test]
fn policies_alone_are_checked_for_what_needs_no_pod() {
    let ids = |example| {
        Vec::from_iter(findings(&inventory_of(&expand(example))).iter().map(|finding| finding.lint.id))
    };
    assert_eq!(
        ids("np a WEB, egress: [{to: [{DB}], ports: [{port: sql}]}]"),
        ["implied-ingress", "dns-blocked"]
    );
    assert_eq!(
        ids(
            "np a WEB, egress: [{to: [{DB}]}] \n np b ingress: [], egress: [{to: [{namespaceSelector: {}, DNS}]}]"
        ),
        [""; 0]
    );
}

#[test]
fn deleting_a_rule_that_is_called_redundant_or_shadowed_changes_no_verdict() {
    let mut counts = [0, 0];
    for seed in 0..200 {
        let objects = objects(&World::new(seed), seed);
        let cluster = model(&objects, &[]);
        for Finding { at, lint, .. } in findings(&inventory(&objects)) {
            let Some(kind) =
                [Lint::REDUNDANT_RULE, Lint::SHADOWED_RULE].iter().position(|each| *each == lint)
            else {
                continue;
            };
            let (direction, index) =
                at.field.path["spec.".len()..].trim_end_matches(']').split_once('[').unwrap();
            let mut without = cluster.clone();
            let rules =
                &mut std::sync::Arc::make_mut(without.policies.get_mut(&at.object.id()).unwrap()).rules;
            if direction == "egress" { &mut rules.egress } else { &mut rules.ingress }
                .as_mut()
                .unwrap()
                .remove(index.parse().unwrap());
            let differs = |flow: &&policy::Flow| {
                cluster.evaluate(flow).allowed() != without.evaluate(flow).allowed()
                    || cluster.evaluate_with_audited(flow).allowed()
                        != without.evaluate_with_audited(flow).allowed()
            };
            assert_eq!(flows().iter().find(differs), None, "seed {seed}: {at}");
            counts[kind] += 1;
        }
    }
    assert!(counts.iter().all(|count| *count > 10), "{counts:?}");
}
