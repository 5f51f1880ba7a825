//! Checks of the agent's source of truth.

use policy::{Name, Node};

use super::check::Check;
use crate::flags::AgentFlags;

/// The `api` and `rbac` checks, and the Node if it could be read.
pub async fn check(flags: &AgentFlags, name: &Name) -> ([Check; 2], Option<Node>) {
    let no_rbac = |api| ([api, Check::skipped("rbac", "it needs an API server")], None);
    if !flags.filename.is_empty() {
        return match loader::load(&flags.filename) {
            Ok(manifests) => {
                let node = manifests.cluster().nodes.get(name).map(|node| (**node).clone());
                (no_rbac(Check::ok("api", "the files that replace it can be read")).0, node)
            }
            Err(error) => no_rbac(Check::fail("api", error, "correct the file")),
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
    // The message of a failed request holds its causes already.
    let missing = api.missing_permissions().await.map_err(anyhow::Error::msg)?.join(", ");
    if !missing.is_empty() {
        let rbac = Check::fail("rbac", format!("it may not {missing}"), REMEDY);
        return Ok(([Check::ok("api", "the API server answers"), rbac], None));
    }
    let rbac = if flags.patches_node() && !api.may_patch_nodes().await.map_err(anyhow::Error::msg)? {
        Check::warn(
            "rbac",
            "it may not patch nodes, so taints and labels stay as they are",
            "grant `patch` on nodes",
        )
    } else {
        Check::ok("rbac", "it has the permissions that it needs")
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
