//! `reach`, `lint`, `test` and `suggest`

use serde_json::json;

use crate::{podfence, policy, shop};

const POD: &str = "{kind: Pod, metadata: {name: a}}\n";

#[test]
fn reach_merges_adjacent_ports_and_says_all_for_every_port() {
    let pod = json!({"namespace": "team", "kind": "Pod", "name": "a"});
    let ports =
        "[{port: 80}, {port: 1, endPort: 1000, protocol: UDP}, {port: 1001, endPort: 1024, protocol: UDP}]";
    let files = format!(
        "{POD}{}",
        policy(
            "team/p",
            &format!(
                "ingress: [{{from: [{{ipBlock: {{cidr: 10.0.0.0/8, except: [10.0.0.0/10]}}}}], ports: {ports}}}]"
            )
        )
    );
    assert_eq!(
        podfence("reach -f - -n team -o json", &files).says(0, &[]).json(),
        json!({"connections": [
            {"from": {"cidrs": ["10.64.0.0/10", "10.128.0.0/9"]}, "to": pod, "ports": ["TCP/80", "UDP/1-1024"]},
            {"from": pod, "to": {"cidrs": ["0.0.0.0/0", "::/0"]}, "ports": ["all"]},
        ]})
    );
    assert_eq!(
        podfence("reach -f - -n team -o csv", &files).out,
        "from,to,ports,other_protocols,partly\n10.64.0.0/10 10.128.0.0/9,team/Pod/a,TCP/80 UDP/1-1024,false,false\nteam/Pod/a,0.0.0.0/0 ::/0,all,true,false\n"
    );
    let every_port = format!(
        "{POD}{}",
        policy("default/p", "ingress: [{ports: [{}, {protocol: UDP}, {protocol: SCTP}]}]")
    );
    podfence("reach -f - -o json", &every_port).says(0, &[r#""ports":["all"],"otherProtocols":false"#]);
    let internet = format!(
        "{POD}{}",
        policy("default/p", "egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}}]}]")
    );
    podfence("reach -f -", &internet).says(0, &["0.0.0.0/0 except 10.0.0.0/8  all"]);
}

#[test]
fn lint_gives_each_finding_an_id_a_place_and_a_remedy() {
    shop("lint", "").says(0, &["0 findings"]);
    let change = policy(
        "shop/extra",
        "podSelector: {matchLabels: {app: web}}, ingress: [{ports: [{port: 80}, {port: 20000}]}]",
    );
    shop("lint", &change).says(
        1,
        &["error[service-port]", "spec.ingress[0].ports[0] (standard input:2)", "Name the target port"],
    );
    shop("lint --ignore old-cidr,service-port", &change).says(0, &[]);
    shop("lint --ignore service-port --service-node-port-range 20000-20001", &change)
        .says(1, &["error[node-port]"]);
    shop("lint -n edge", &change).says(0, &[]);
    let finding = &shop("lint -o json", &change).json()["findings"][0];
    assert_eq!(
        [&finding["id"], &finding["name"], &finding["line"]],
        [&json!("service-port"), &json!("extra"), &json!(2)]
    );

    let sarif = podfence("lint -o sarif -f ./examples/shop/workloads.yaml", "").says(1, &[]).json();
    let (result, rules) = (&sarif["runs"][0]["results"][0], &sarif["runs"][0]["tool"]["driver"]["rules"]);
    assert_eq!(
        [&result["ruleId"], &rules[result["ruleIndex"].as_u64().unwrap() as usize]["id"]],
        ["unisolated"; 2]
    );
    assert_eq!(
        result["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": "examples/shop/workloads.yaml"}, "region": {"startLine": 1}})
    );
}

#[test]
fn test_fails_on_a_wrong_verdict_and_has_no_answer_for_a_wrong_list() {
    shop("test examples/shop-tests.yaml", "").says(0, &["4 passed, 0 failed"]);
    let open = policy("shop/open", "ingress: [{}]");
    shop("test examples/shop-tests.yaml", &open).says(
        1,
        &[
            "failed   nothing outside",
            "shop-tests.yaml:4",
            "allowed by NetworkPolicy shop/open",
            "3 passed, 1 failed",
        ],
    );
    let answer = shop("test examples/shop-tests.yaml -o json", &open).json();
    assert_eq!(
        [&answer["failed"], &answer["tests"][3]["result"], &answer["tests"][3]["verdict"]],
        [&json!(1), &json!("failed"), &json!("allowed")]
    );
    for (list, code, said) in [
        (
            "\u{feff}tests:\r\n- {from: shop/web, to: shop/cart, port: '9000', expect: allow}\r\n",
            0,
            "1 passed",
        ),
        ("- {from: shop/web, to: shop/cart, port: 9000, expect: denied}", 1, "1 failed"),
        ("- {from: shop/wbe, to: shop/cart, port: 1, expect: denied}", 2, "1 without an answer"),
        (
            "\n- {from: shop/web, to: shop/cart, prot: 1, expect: denied}",
            2,
            "standard input:2: prot: unknown field",
        ),
        (
            "- {from: shop/web, to: shop/cart, port: 70000, expect: denied}",
            2,
            "standard input:1: port: \"70000\" is neither",
        ),
        ("- {from: node-1, to: shop/cart, port: 1, expect: denied}", 2, "taken to be on different nodes"),
        ("# nothing yet", 2, "lists no connection"),
    ] {
        podfence("test - -f examples/shop", list).says(code, &[said]);
    }
}

#[test]
fn suggest_selects_by_stable_labels_and_names_what_it_leaves_out() {
    let pod = |name: &str, more: &str| {
        let labels = format!("app: {name}, release: 'on', pod-template-hash: abc, {more}");
        format!(
            "---\n{{kind: Pod, metadata: {{name: {name}-abc-1, labels: {{{labels}}}, ownerReferences: [{{kind: ReplicaSet, name: {name}-abc, controller: true}}]}}}}\n"
        )
    };
    let folder = tempfile::tempdir().unwrap();
    let files = folder.path().join("all.yaml");
    std::fs::write(&files, pod("a", "version: v1") + &pod("b", "") + &policy("default/allow-b-ingress", ""))
        .unwrap();
    let flow = |from: &str, protocol: &str, port: Option<u16>| {
        let end = |name| json!({"address": "10.0.0.1", "namespace": "default", "pod": "gone", "workload": format!("Deployment/{name}")});
        format!(
            "{}\n",
            json!({"direction": "ingress", "source": end(from), "destination": end("b"), "protocol": protocol, "port": port, "cause": "isolated"})
        )
    };
    let (command, flows) =
        (format!("suggest -f {}", files.display()), flow("a", "TCP", Some(80)) + &flow("a", "UDP", Some(53)));
    let labels = |name| json!({"matchLabels": {"app": name, "release": "on"}});
    let answer = podfence(&format!("{command} -o json"), &flows).says(0, &[]).json();
    let rule = json!({"from": [{"podSelector": labels("a")}], "ports": [{"protocol": "TCP", "port": 53}, {"protocol": "TCP", "port": 80}, {"protocol": "UDP", "port": 53}]});
    assert_eq!(
        answer["items"][0]["spec"],
        json!({"podSelector": labels("b"), "policyTypes": ["Ingress"], "ingress": [rule]})
    );
    // To kubectl a bare `on` is a boolean.
    let yaml = podfence(&command, &format!("\u{feff}{}", flows.replace('\n', "\r\n\r\n")))
        .says(0, &["name: allow-b-ingress-", "release: \"on\""])
        .out
        .clone();
    podfence(&format!("explain a b -p 53/udp -f {} --with -", files.display()), &yaml).says(0, &[]);

    let more = format!("{flows}{}{}", flow("a", "ICMP", None), flow("c", "TCP", Some(1)));
    assert_eq!(
        podfence(&command, &more)
            .says(
                1,
                &[
                    "input:3: 1 flow left out: only a rule that opens every port",
                    "input:4: 1 flow left out: there is no Deployment \"c\""
                ]
            )
            .out
            .split_once("---")
            .unwrap()
            .1,
        yaml.split_once("---").unwrap().1
    );
    podfence(&command, &format!("{flows}denied ingress")).says(2, &["standard input:3: this is not JSON"]);
}
