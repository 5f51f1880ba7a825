use k8s_openapi::api::core::v1::Taint;
use podfence_k8s::TaintEdits;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

fn typed(taints: Value) -> Vec<Taint> {
    serde_json::from_value(taints).unwrap()
}

fn apply(edits: &str, taints: &Value) -> Value {
    json!(edits.parse::<TaintEdits>().unwrap().apply(&typed(taints.clone())))
}

#[test]
fn edits_add_replace_and_remove() {
    let (soft, hard) = (
        json!({"key": "a", "effect": "NoSchedule"}),
        json!({"key": "a", "value": "1", "effect": "NoExecute"}),
    );
    let taints = json!([soft, hard]);
    for (edits, after) in [
        ("", taints.clone()),
        ("a:NoSchedule, a=1:NoExecute b-", taints.clone()),
        ("a=:NoSchedule", taints.clone()),
        ("a-", json!([])),
        ("a:NoSchedule-", json!([hard])),
        ("a=other:NoExecute-", json!([soft])),
        ("a=2:NoExecute", json!([soft, {"key": "a", "value": "2", "effect": "NoExecute"}])),
        (
            "a:NoExecute-,example.com/B_1:PreferNoSchedule",
            json!([soft, {"key": "example.com/B_1", "effect": "PreferNoSchedule"}]),
        ),
    ] {
        assert_eq!(apply(edits, &taints), after, "{edits}");
    }
}

#[test]
fn what_kubectl_refuses_is_refused_with_its_cause() {
    let long = "x".repeat(64);
    for (edits, cause) in [
        ("a", "the effect is missing"),
        ("a=b", "a value needs an effect"),
        ("a=b-", "a value needs an effect"),
        ("a:", r#"the effect """#),
        ("a:noschedule", r#"the effect "noschedule""#),
        ("a:NoSchedule:NoExecute", r#"the effect "NoSchedule:NoExecute""#),
        (":NoSchedule", r#"key's name """#),
        ("-", r#"key's name """#),
        ("a--", r#"key's name "a-""#),
        ("a/b/c:NoSchedule", r#"key's name "b/c""#),
        ("Example.com/a:NoSchedule", r#"prefix "Example.com""#),
        ("/a:NoSchedule", r#"prefix """#),
        ("a=b=c:NoSchedule", r#"value "b=c""#),
        ("a=\u{e9}:NoSchedule", "value \"\u{e9}\""),
        (&format!("{long}:NoSchedule"), "1 to 63"),
        (&format!("a={long}:NoSchedule"), "1 to 63"),
        ("a=1:NoSchedule,a=2:NoSchedule", r#""a=2:NoSchedule", the key and effect are given twice"#),
        ("a:NoSchedule,a-", "also added"),
        ("a:NoSchedule-,a:NoSchedule", "also removed"),
    ] {
        let error = edits.parse::<TaintEdits>().unwrap_err();
        assert!(error.contains(cause), "{edits}: {error}");
    }
}

const ENTRY: &str = "[abc](=[12])?:(NoSchedule|NoExecute)-?|[abc]-";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_order_of_entries_does_not_matter_and_a_second_application_changes_nothing(entries in vec(ENTRY, 0..4)) {
        let start = typed(json!([{"key": "a", "effect": "NoSchedule"}, {"key": "b", "value": "1", "effect": "NoExecute"}]));
        let backwards: Vec<_> = entries.iter().rev().cloned().collect();
        let [forwards, backwards] = [entries, backwards].map(|entries| {
            let edits = entries.join(",").parse::<TaintEdits>().ok()?;
            let mut once = edits.apply(&start);
            assert_eq!(edits.apply(&once), once);
            once.sort_by_key(|taint| json!(taint).to_string());
            Some(once)
        });
        prop_assert_eq!(forwards, backwards);
    }
}
