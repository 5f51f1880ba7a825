//! Reaches every node's agent from a workstation. It goes by `exec`, so the API server says who may.

use std::{collections::HashMap, net::IpAddr, time::Duration};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Client, ResourceExt, api::ListParams};
use policy::names::printable;
use tokio::time::timeout;

use crate::{RequestError, exec::exec, node::to_model};

const AGENTS: &str = "app.kubernetes.io/name=podfence,app.kubernetes.io/component=agent";
const CONTAINER: &str = "agent";
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(45);
/// How many nodes are asked at once.
const CONCURRENCY: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error("cannot list the nodes and their agents: {}", printable(&.0.to_string()))]
    Request(RequestError),
    #[error("no node matches {0:?}")]
    NoNode(String),
    #[error("there is no node {0:?} among those that match {1:?}")]
    NoSuchNode(String, String),
}

pub struct RemoteAgents {
    pub client: Client,
    /// Only this one is searched, since anyone can give a pod the agents' labels in another.
    pub namespace: String,
    /// The nodes that should have an agent, as a label selector.
    pub node_selector: String,
    /// Only these among them, unless it is empty.
    pub nodes: Vec<String>,
}

#[derive(Clone)]
pub struct RemoteAgent {
    pub node: String,
    pub addresses: Vec<IpAddr>,
    /// The name of its pod, if that runs.
    pub pod: Option<String>,
}

impl RemoteAgents {
    /// One for each node, by name. There is at least one, so that no answer about all nodes is true
    /// for want of any.
    pub async fn list(&self) -> Result<Vec<RemoteAgent>, ListError> {
        let mut agents = self.find().await.map_err(ListError::Request)?;
        if let Some(name) = self.nodes.iter().find(|name| agents.iter().all(|agent| agent.node != **name)) {
            return Err(ListError::NoSuchNode(name.clone(), self.node_selector.clone()));
        }
        agents.retain(|agent| self.nodes.is_empty() || self.nodes.contains(&agent.node));
        if agents.is_empty() { Err(ListError::NoNode(self.node_selector.clone())) } else { Ok(agents) }
    }

    async fn find(&self) -> Result<Vec<RemoteAgent>, RequestError> {
        let labelled = |selector| ListParams::default().labels(selector);
        let pods = timeout(LIST_TIMEOUT, self.pods().list(&labelled(AGENTS))).await??;
        let running = pods.into_iter().filter(|pod| {
            pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"))
                && pod.metadata.deletion_timestamp.is_none()
        });
        let mut pods: HashMap<_, _> =
            running.filter_map(|pod| pod.spec?.node_name.zip(pod.metadata.name)).collect();
        let nodes = kube::Api::<Node>::all(self.client.clone());
        let nodes = timeout(LIST_TIMEOUT, nodes.list(&labelled(&self.node_selector))).await??;
        let agent = |node: Node| {
            let addresses = to_model(&node)?.into_iter().flat_map(|node| node.status_addresses).collect();
            Ok(RemoteAgent { node: node.name_any(), addresses, pod: pods.remove(&node.name_any()) })
        };
        nodes.into_iter().map(agent).collect()
    }

    /// Runs podfence beside each agent. As each ends, this yields the lines that it printed and how it ended.
    pub fn run_on_each<'a>(
        &'a self,
        agents: &'a [RemoteAgent],
        args: &'a [String],
    ) -> impl Stream<Item = (&'a RemoteAgent, Vec<u8>, Result<(), RequestError>)> {
        let run = move |agent| async move {
            let mut output = Vec::new();
            let outcome =
                timeout(COMMAND_TIMEOUT, self.follow(agent, args, |line| output.extend(line))).await;
            let late = |_| Err(RequestError::Command(format!("no answer within {COMMAND_TIMEOUT:?}")));
            (agent, output, outcome.unwrap_or_else(late))
        };
        stream::iter(agents).map(run).buffer_unordered(CONCURRENCY)
    }

    /// Runs podfence beside one agent with no time limit, and gives `on_line` each line that it prints.
    pub async fn follow(
        &self,
        agent: &RemoteAgent,
        args: &[String],
        on_line: impl FnMut(&[u8]),
    ) -> Result<(), RequestError> {
        let pod = agent.pod.as_ref().ok_or_else(|| {
            RequestError::Command(format!("it has no running agent in the namespace {:?}", self.namespace))
        })?;
        let command = ["podfence"].into_iter().chain(args.iter().map(String::as_str)).collect();
        exec(&self.pods(), pod, CONTAINER, command, on_line).await
    }

    fn pods(&self) -> kube::Api<Pod> {
        kube::Api::namespaced(self.client.clone(), &self.namespace)
    }
}
