//! The flags of the commands that reach a cluster from a workstation.

use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use k8s::{Client, ConnectError, RemoteAgents, workstation_client};

use super::values::{self, Unsettable};

#[derive(clap::Args)]
#[group(skip)]
pub struct KubeContext {
    /// Credentials for the API server [default: as for kubectl]
    #[arg(long, env = "PODFENCE_KUBECONFIG", value_name = "FILE", value_parser = OsStringValueParser::new().try_map(values::optional_path))]
    kubeconfig: Option<Unsettable<PathBuf>>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, env = "PODFENCE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
}

impl KubeContext {
    pub async fn connect(&self) -> Result<Client, ConnectError> {
        workstation_client(self.kubeconfig.as_ref().and_then(Option::as_deref), self.context.clone()).await
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "From a workstation")]
pub struct Remote {
    #[command(flatten)]
    context: KubeContext,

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

impl Remote {
    pub async fn connect(&self) -> Result<RemoteAgents, ConnectError> {
        Ok(RemoteAgents {
            client: self.context.connect().await?,
            namespace: self.agent_namespace.to_string(),
            node_selector: self.node_selector.clone(),
        })
    }
}
