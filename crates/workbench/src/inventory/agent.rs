//! Finds the agent's container in a DaemonSet.

use loader::yaml::Tree;

use super::model::AgentContainer;

const PROGRAM: &str = "podfence";

/// `template` is that of the DaemonSet's pods.
pub(super) fn agent_container(template: &Tree<'_>) -> Option<AgentContainer> {
    let is_labelled = template["metadata"]["labels"]["app.kubernetes.io/name"].text() == Some(PROGRAM);
    let containers = template["spec"]["containers"].items().iter();
    containers.filter(|_| template["spec"]["hostNetwork"].is_true()).find_map(|container| {
        let words = |key: &str| container[key].items().iter().filter_map(Tree::text);
        let program = match words("command").next() {
            Some(path) => path.rsplit('/').next()?,
            None if is_labelled && container["name"].text() == Some("agent") => PROGRAM,
            None => container["image"].text()?.rsplit('/').next()?.split([':', '@']).next()?,
        };
        let args = Vec::from_iter(words("command").skip(1).chain(words("args")).map(String::from));
        let runs_agent = args.first().is_none_or(|first| first == "agent" || first.starts_with('-'));
        let env = container["env"].items().iter().filter_map(|variable| {
            Some((variable["name"].text()?.into(), value(container, variable).map(String::from)))
        });
        let has_env_from = !container["envFrom"].items().is_empty();
        (program == PROGRAM && runs_agent).then(|| AgentContainer { args, env: env.collect(), has_env_from })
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
