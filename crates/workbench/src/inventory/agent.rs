//! Finds the agent's container in a DaemonSet.

use loader::yaml::Tree;
use policy::Requirement;

use super::model::AgentContainer;

const PROGRAM: &str = "podfence";

/// `template` is that of the DaemonSet's pods.
pub(super) fn agent_container(template: &Tree<'_>) -> Option<AgentContainer> {
    let is_labelled = template["metadata"]["labels"]["app.kubernetes.io/name"].text() == Some(PROGRAM);
    let containers = template["spec"]["containers"].items().iter();
    containers.filter(|_| template["spec"]["hostNetwork"].is_true()).find_map(|container| {
        let words = |key: &str| container[key].items().iter().filter_map(Tree::text);
        // A script's flags are not read.
        let is_script = words("command").chain(words("args")).any(|word| word.contains("podfence "));
        let program = match words("command").next() {
            _ if is_script => PROGRAM,
            Some(path) => path.rsplit('/').next()?,
            None if is_labelled && container["name"].text() == Some("agent") => PROGRAM,
            None => container["image"].text()?.rsplit('/').next()?.split([':', '@']).next()?,
        };
        let args = Vec::from_iter(words("command").skip(1).chain(words("args")).map(String::from));
        let is_idle = args.first().is_some_and(|first| first == "idle");
        let runs_agent = is_idle
            || is_script
            || args.first().is_none_or(|first| first == "agent" || first.starts_with('-'));
        let env = container["env"].items().iter().filter_map(|variable| {
            Some((variable["name"].text()?.into(), value(container, variable).map(String::from)))
        });
        let has_more_env = is_script || !container["envFrom"].items().is_empty();
        let args = if is_script { vec!["agent".into()] } else { args };
        let wanted =
            template["spec"]["nodeSelector"].fields().iter().filter(|(key, _)| key != "kubernetes.io/os");
        let nodes = wanted
            .map(|(key, value)| Requirement::equals(key.as_ref().into(), value.name().unwrap_or_default()))
            .collect();
        (program == PROGRAM && runs_agent).then(|| AgentContainer {
            args,
            env: env.collect(),
            has_more_env,
            is_idle,
            nodes,
        })
    })
}

fn value<'t>(container: &'t Tree<'_>, variable: &'t Tree<'_>) -> Option<&'t str> {
    match variable.get("valueFrom") {
        None => Some(variable["value"].text().unwrap_or_default()),
        Some(from) if from["resourceFieldRef"]["resource"].text() == Some("limits.memory") => {
            // With no limit the agent is given the node's memory, which is at least the default.
            Some(container["resources"]["limits"]["memory"].text().unwrap_or_default())
        }
        Some(_) => None,
    }
}

/// Whether a patch, of either syntax, may change a container's flags.
pub(super) fn changes_flags(patch: &Tree<'_>) -> bool {
    let is_setting = |key: &str| ["args", "command", "env", "envFrom"].contains(&key);
    patch.fields().iter().any(|(key, _)| is_setting(key))
        || patch["path"].text().is_some_and(|path| path.split('/').any(is_setting))
        || patch.children().any(changes_flags)
}
