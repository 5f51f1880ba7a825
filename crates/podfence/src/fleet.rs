//! The flags of the commands that ask every node.

use std::path::{Path, PathBuf};

use agent::printable;
use anyhow::{anyhow, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use k8s::api::{Fleet, Member};

use crate::flags::{Unsettable, values};

/// How many nodes are asked at once.
pub const AT_ONCE: usize = 32;

#[derive(clap::Args)]
#[group(skip)]
pub struct Context {
    /// Credentials for the API server [default: as for kubectl]
    #[arg(long, env = "PODFENCE_KUBECONFIG", value_name = "FILE", value_parser = OsStringValueParser::new().try_map(values::optional_path))]
    kubeconfig: Option<Unsettable<PathBuf>>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, env = "PODFENCE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
}

impl Context {
    pub fn kubeconfig(&self) -> Option<&Path> {
        self.kubeconfig.as_ref().and_then(Option::as_deref)
    }

    pub fn name(&self) -> Option<String> {
        self.context.clone()
    }
}

#[derive(clap::Args)]
#[group(id = "fleet")]
#[command(next_help_heading = "From a workstation")]
pub struct Flags {
    #[command(flatten)]
    context: Context,

    /// Where the agents run
    #[arg(long, env = "PODFENCE_AGENT_NAMESPACE", value_name = "NAME", default_value = "podfence", value_parser = values::node_name)]
    agent_namespace: policy::Name,

    /// The nodes that should have an agent, as a label selector
    #[arg(
        long,
        env = "PODFENCE_NODE_SELECTOR",
        value_name = "SELECTOR",
        default_value = "kubernetes.io/os!=windows"
    )]
    node_selector: String,
}

impl Flags {
    pub async fn connect(&self) -> anyhow::Result<Fleet> {
        Ok(Fleet::connect(self.context.kubeconfig(), self.context.name(), self.agent_namespace.to_string())
            .await?)
    }

    /// There is at least one, so that no answer about all nodes is true for want of any.
    pub async fn members(&self, fleet: &Fleet) -> anyhow::Result<Vec<Member>> {
        let members = fleet.members(&self.node_selector).await.map_err(|error| {
            anyhow!("cannot list the nodes and their agents: {}", printable(&error.to_string()))
        })?;
        ensure!(!members.is_empty(), "no node matches {:?}", self.node_selector);
        Ok(members)
    }
}
