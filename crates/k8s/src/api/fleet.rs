//! Reaches every node's agent from a workstation. It goes by `exec`, so the API server says who may.

use std::{collections::HashMap, net::IpAddr, path::Path, time::Duration};

use futures::{SinkExt, StreamExt};
use kube::{
    Client,
    api::{AttachParams, ListParams},
    core::Request,
};
use serde_json::Value;
use tokio::time::timeout;

use super::{Error, RequestError, client};
use crate::objects::{Node, Object};

const AGENTS: &str = "app.kubernetes.io/name=podfence,app.kubernetes.io/component=agent";
const CONTAINER: &str = "agent";
const TIMEOUT: Duration = Duration::from_secs(30);
/// A proxy may cut a connection that is quiet for longer.
const KEEPALIVE: Duration = Duration::from_secs(20);
const LONGEST_COMMAND: Duration = Duration::from_secs(45);
// The first byte of each message names its stream.
const INPUT: u8 = 0;
const OUTPUT: u8 = 1;
const ERRORS: u8 = 2;
const STATUS: u8 = 3;

pub struct Fleet {
    client: Client,
    /// Only this one is searched, since anyone can give a pod the agents' labels in another.
    namespace: String,
}

pub struct Member {
    pub node: String,
    pub addresses: Vec<IpAddr>,
    /// The name of its agent's pod, if that runs.
    agent: Option<String>,
}

impl Fleet {
    pub async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<String>,
        namespace: String,
    ) -> Result<Self, Error> {
        Ok(Self { client: client::of_workstation(kubeconfig, context).await?, namespace })
    }

    /// The nodes that a label selector matches, by name.
    pub async fn members(&self, selector: &str) -> Result<Vec<Member>, RequestError> {
        let pods = self.list(&self.pods_path(), AGENTS).await?;
        let running = pods.iter().filter(|pod| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        });
        let agents: HashMap<_, _> = running
            .filter_map(|pod| pod["spec"]["nodeName"].as_str().zip(pod["metadata"]["name"].as_str()))
            .collect();
        let mut members = Vec::new();
        for node in self.list(Node::PATH, selector).await? {
            let node: Node = serde_json::from_value(node)?;
            let id = node.id();
            let addresses =
                node.convert(&id).unwrap_or_default().into_iter().flat_map(|node| node.status_addresses);
            let agent = agents.get(&*id.name).map(|&name| name.into());
            members.push(Member { node: id.name.to_string(), addresses: addresses.collect(), agent });
        }
        Ok(members)
    }

    /// Runs podfence beside a node's agent, and gives `on_line` each line that it prints.
    pub async fn run(
        &self,
        member: &Member,
        args: &[String],
        on_line: impl FnMut(&[u8]),
    ) -> Result<(), RequestError> {
        let late = |_| RequestError::Command(format!("no answer within {LONGEST_COMMAND:?}"));
        timeout(LONGEST_COMMAND, self.follow(member, args, on_line)).await.map_err(late)?
    }

    /// The same with no time limit. Its standard input stays open for as long as this is polled.
    pub async fn follow(
        &self,
        member: &Member,
        args: &[String],
        mut on_line: impl FnMut(&[u8]),
    ) -> Result<(), RequestError> {
        let absent = || {
            RequestError::Command(format!("it has no running agent in the namespace {:?}", self.namespace))
        };
        let params = AttachParams::default().container(CONTAINER).stdin(true);
        let command = Vec::from_iter(["podfence"].into_iter().chain(args.iter().map(String::as_str)));
        let request = Request::new(self.pods_path()).exec(
            member.agent.as_ref().ok_or_else(absent)?,
            command,
            &params,
        )?;
        let mut messages = timeout(TIMEOUT, self.client.connect(request)).await??.into_stream();
        let (mut output, mut errors) = (Vec::new(), Vec::new());
        loop {
            let message = match timeout(KEEPALIVE, messages.next()).await {
                Ok(Some(message)) => message,
                Ok(None) => {
                    return Err(RequestError::Command("the connection to its agent has ended".into()));
                }
                Err(_) => {
                    messages.send(vec![INPUT].into()).await.map_err(std::io::Error::other)?;
                    continue;
                }
            };
            let message = message.map_err(std::io::Error::other)?;
            match Some(message)
                .filter(|message| message.is_binary())
                .map(|message| message.into_data())
                .as_deref()
            {
                Some([OUTPUT, bytes @ ..]) => {
                    output.extend(bytes);
                    let whole = output.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
                    output
                        .drain(..whole)
                        .as_slice()
                        .split_inclusive(|byte| *byte == b'\n')
                        .for_each(&mut on_line);
                }
                Some([ERRORS, bytes @ ..]) => errors.extend(bytes),
                Some([STATUS, bytes @ ..]) if !bytes.is_empty() => {
                    return outcome(&serde_json::from_slice(bytes)?, &errors);
                }
                _ => {}
            }
        }
    }

    fn pods_path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.namespace)
    }

    async fn list(&self, path: &str, labels: &str) -> Result<Vec<Value>, RequestError> {
        let request = Request::new(path).list(&ListParams::default().labels(labels))?;
        let mut list: Value = timeout(TIMEOUT, self.client.request(request)).await??;
        Ok(serde_json::from_value(list["items"].take())?)
    }
}

fn outcome(status: &Value, errors: &[u8]) -> Result<(), RequestError> {
    if status["status"] == "Success" {
        return Ok(());
    }
    let errors = String::from_utf8_lossy(errors);
    let said = errors.lines().find_map(|line| line.strip_prefix("error: "));
    Err(RequestError::Command(said.or(status["message"].as_str()).unwrap_or("the command failed").into()))
}
