//! The flags of the commands that reach a cluster from a workstation.

use std::path::{Path, PathBuf};

use clap::{
    ArgMatches,
    builder::{NonEmptyStringValueParser, OsStringValueParser, TypedValueParser},
    parser::ValueSource,
};
use k8s::{Client, ConnectError, Overrides, RemoteAgents, workstation_client};

use super::{
    Switch, usage,
    values::{self, Unsettable},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct KubeContext {
    /// Credentials for the API server [default: as for kubectl]
    #[arg(long, env = "PODFENCE_KUBECONFIG", value_name = "FILE", value_parser = OsStringValueParser::new().try_map(values::optional_path))]
    kubeconfig: Option<Unsettable<PathBuf>>,

    #[command(flatten)]
    identity: Identity,
}

impl KubeContext {
    pub async fn connect(&self) -> Result<Client, ConnectError> {
        self.identity.connect(self.kubeconfig.as_ref().and_then(Option::as_deref)).await
    }
}

// `doctor` takes this and `AgentSearch` by themselves, since it has the agent's --kubeconfig.
#[derive(clap::Args)]
pub struct Identity {
    /// The kubeconfig's context [default: its current one]
    #[arg(long, env = "PODFENCE_CONTEXT", value_name = "NAME")]
    context: Option<String>,

    /// The user or service account to impersonate
    #[arg(long = "as", env = "PODFENCE_AS", value_name = "USER", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,

    /// A group to impersonate; may be repeated
    #[arg(long = "as-group", env = "PODFENCE_AS_GROUP", value_name = "GROUP", requires = "user")]
    groups: Vec<String>,
}

impl Identity {
    pub async fn connect(&self, kubeconfig: Option<&Path>) -> Result<Client, ConnectError> {
        let (context, user, groups) = (self.context.clone(), self.user.clone(), self.groups.clone());
        workstation_client(kubeconfig, Overrides { context, user, groups }).await
    }

    /// These flags mean a cluster, and so cannot be meant for the local node.
    pub fn check_local(&self) -> Result<(), clap::Error> {
        if self.context.is_some() || self.user.is_some() {
            return Err(usage("--context and --as need --node or --all-nodes".into()));
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct AgentSearch {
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

impl AgentSearch {
    pub fn agents(&self, client: Client, nodes: &Nodes) -> RemoteAgents {
        RemoteAgents {
            client,
            namespace: self.agent_namespace.to_string(),
            node_selector: self.node_selector.clone(),
            nodes: nodes.node.iter().map(ToString::to_string).collect(),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "From a workstation")]
pub struct Remote {
    #[command(flatten)]
    context: KubeContext,

    #[command(flatten)]
    search: AgentSearch,
}

impl Remote {
    pub async fn connect(&self) -> Result<RemoteAgents, ConnectError> {
        self.connect_to(&Nodes::default()).await
    }

    pub async fn connect_to(&self, nodes: &Nodes) -> Result<RemoteAgents, ConnectError> {
        Ok(self.search.agents(self.context.connect().await?, nodes))
    }

    pub fn identity(&self) -> &Identity {
        &self.context.identity
    }

    /// Only the API server can answer as another user, so the local socket must not be asked.
    pub fn impersonates(&self) -> bool {
        self.identity().user.is_some()
    }
}

#[derive(clap::Args, Default)]
pub struct Nodes {
    /// Ask every node, through the API server
    #[arg(long, env = "PODFENCE_ALL_NODES", switch = ())]
    all_nodes: bool,

    /// Ask these nodes, through the API server; may be repeated
    #[arg(long, env = "PODFENCE_NODE", value_name = "NAME,...", value_delimiter = ',', conflicts_with = "all_nodes", value_parser = values::node_name)]
    node: Vec<policy::Name>,
}

impl Nodes {
    pub fn are_given(&self) -> bool {
        self.all_nodes || !self.node.is_empty()
    }

    pub fn are_in(matches: &ArgMatches) -> bool {
        matches.get_flag("all_nodes") || matches.contains_id("node")
    }

    /// Refuses a command for the local node if it was typed with one of these flags, which choose other nodes' agents.
    pub fn are_needed_by(flags: &[&str], matches: &ArgMatches) -> Result<(), clap::Error> {
        let is_local = !Self::are_in(matches);
        match flags
            .iter()
            .find(|flag| is_local && matches.value_source(flag) == Some(ValueSource::CommandLine))
        {
            Some(flag) => Err(usage(format!("--{} needs --node or --all-nodes", flag.replace('_', "-")))),
            None => Ok(()),
        }
    }
}
