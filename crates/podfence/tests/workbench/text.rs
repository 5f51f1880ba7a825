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
    assert!(
        run("graph -f -").contains("[label=\"Pod\\nx\\\"];</script><b>`|\u{fffd}[2J\u{fffd}%%{a}\\\\\"];")
    );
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
