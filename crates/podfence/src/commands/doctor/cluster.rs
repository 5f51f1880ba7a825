//! Checks of the agent's source of truth.

use k8s::api::{Api, Right};
use policy::{Name, Node};

use super::Check;
use crate::flags::AgentFlags;

/// The `api` and `rbac` checks, and the Node if it could be read.
pub async fn check(flags: &AgentFlags, name: &Name) -> ([Check; 2], Option<Node>) {
    let no_rbac = |api| ([api, Check::skipped("rbac", "it needs an API server")], None);
    if !flags.filename.is_empty() {
        return match loader::files::load(&flags.filename) {
            Ok(manifests) => {
                let node = manifests.cluster().nodes.get(name).map(|node| (**node).clone());
                (no_rbac(Check::ok("api", "the files that stand in for it can be read")).0, node)
            }
            Err(error) => no_rbac(Check::fail("api", error, "mend the file")),
        };
    }
    ask(flags, name).await.unwrap_or_else(|error| {
        let remedy =
            "check the credentials; if the node cannot reach the `kubernetes` Service, give --api-server";
        no_rbac(Check::fail("api", format!("{error:#}"), remedy))
    })
}

async fn ask(flags: &AgentFlags, name: &str) -> anyhow::Result<([Check; 2], Option<Node>)> {
    const REMEDY: &str = "bind the agent's account to the ClusterRole of the shipped manifests";
    let api = flags.credentials.connect().await?;
    let lacking = lacking(&api, api.rights_to_watch().await.map_err(anyhow::Error::msg)?).await?;
    if !lacking.is_empty() {
        return Ok((
            [
                Check::ok("api", "the API server answers"),
                Check::fail("rbac", format!("it may not {lacking}"), REMEDY),
            ],
            None,
        ));
    }
    let rbac = if flags.patches_node() && !api.may(Right::PATCH_NODES).await.map_err(anyhow::Error::msg)? {
        Check::warn(
            "rbac",
            "it may not patch nodes, so taints and labels stay as they are",
            "grant `patch` on nodes",
        )
    } else {
        Check::ok("rbac", "it has the rights that it needs")
    };
    let node = api.node(name).await.map_err(anyhow::Error::msg)?;
    let found = match node {
        Some(_) => Check::ok("api", format!("the API server answers, and has the Node {name}")),
        None => Check::fail(
            "api",
            format!("the cluster has no Node {name:?}"),
            "give the name that `kubectl get nodes` shows, with --node-name",
        ),
    };
    Ok(([found, rbac], node))
}

async fn lacking(api: &Api, rights: impl Iterator<Item = Right>) -> anyhow::Result<String> {
    let mut lacking = Vec::new();
    for right in rights {
        // The message holds its causes already.
        if !api.may(right).await.map_err(anyhow::Error::msg)? {
            lacking.push(format!("{} {}", right.verb, right.resource));
        }
    }
    Ok(lacking.join(", "))
}
