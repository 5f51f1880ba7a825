//! Names stay text in every output.

use serde_json::json;

use crate::{podfence, policy};

const NAME: &str = "x\"];</script><b>`|\u{1b}[2J\n%%{a}\\";

fn files() -> String {
    let pod =
        json!({"kind": "Pod", "metadata": {"namespace": "=cmd", "name": NAME, "labels": {"app": NAME}}});
    let other = json!({"kind": "Pod", "metadata": {"name": "b"}, "status": {"podIP": "10.0.0.1"}});
    format!(
        "{pod}\n---\n{other}\n{}",
        policy(
            "default/p",
            "ingress: [{from: [{namespaceSelector: {}, podSelector: {matchLabels: {app: a}}}]}]"
        )
    )
}

#[test]
fn no_output_has_a_control_character() {
    for command in [
        "reach",
        "reach -o csv",
        "graph",
        "graph -o mermaid",
        "graph --view declarations",
        "lint",
        "diff /dev/null -",
        "diff /dev/null - -o md",
        "explain =cmd/y b -p 1",
    ] {
        let line = if command.starts_with("diff") { command.into() } else { format!("{command} -f -") };
        let run = podfence(&line, &files());
        let all = format!("{}{}", run.out, run.err);
        assert!(
            all.contains("script") && !all.contains('\u{1b}') && !all.contains("\n%%"),
            "{command}: {all}"
        );
    }
}

#[test]
fn no_name_becomes_markup_or_a_formula() {
    let run = |line: &str| podfence(line, &files()).out;
    assert!(run("reach -f - -o csv").contains(",\"'=cmd/Pod/x"));
    assert!(run("graph -f -").contains("[label=\"Pod\\nx\\\"];</script><b>`|\\\\u{1b}[2J\\\\n%%{a}\\\\\"];"));
    for markup in [run("graph -f - -o mermaid"), run("diff /dev/null - -o markdown")] {
        assert!(
            ["<b>", "`", "\"];", "%%"].iter().all(|part| !markup.contains(part)) && markup.contains("#60;b"),
            "{markup}"
        );
    }
    assert_eq!(run("graph -f - -o html").matches("</script>").count(), 2);
    let connections = &podfence("reach -f - -o json", &files()).json()["connections"];
    assert_eq!(connections[0]["to"]["name"], NAME);
}

#[test]
fn no_output_has_a_character_that_reverses_or_hides_text() {
    const HIDDEN: &str =
        "\u{202e}\u{2066}\u{200b}\u{feff}\u{ad}\u{2028}\u{9b}\u{7f}\u{fe0f}\u{3164}\u{e0041}";
    let name = format!("web{HIDDEN}");
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"ports": [{"name": name, "containerPort": 80}]}]}});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"template": template}});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"selector": {"app": name}, "ports": [{"port": 80}]}});
    let client =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "b", "labels": {"app": "b"}}});
    let objects = format!("{deployment}\n---\n{service}\n---\n{client}\n");
    let closed = objects.clone() + &policy("default/p", "podSelector: {}, policyTypes: [Ingress, Egress]");
    // YAML has no other way to hold some of them.
    let [objects, closed] = [objects, closed].map(|text| {
        HIDDEN.chars().fold(text, |text, c| text.replace(c, &format!("\\U{:08x}", u32::from(c))))
    });
    let explain = format!("explain default/b default/Deployment/{name} -p 80 -f -");
    for (line, formats, input) in [
        ("reach -f -", &["table", "csv", "json", "yaml"][..], &objects),
        ("graph -f -", &["dot", "mermaid", "html", "json"], &objects),
        ("graph --view declarations -f -", &["dot", "html"], &objects),
        ("lint -f -", &["text", "json", "sarif"], &closed),
        ("diff /dev/null -", &["text", "markdown", "json"], &objects),
        (&explain, &["text", "json", "yaml"], &closed),
    ] {
        for format in formats {
            let run = podfence(&format!("{line} -o {format}"), input);
            let all = format!("{}{}", run.out, run.err);
            assert!(run.code < 2 && all.contains("202e"), "{line} -o {format}: {all}");
            assert!(!all.contains(|c| HIDDEN.contains(c)), "{line} -o {format}: {all:?}");
        }
    }
    let connections = podfence("reach -f - -o json", &objects).json()["connections"].clone();
    assert!(connections.as_array().unwrap().iter().any(|each| each["to"]["name"] == name));
}
