//! The flags that choose pods, for `flows` and `status`.

use std::{cell::RefCell, collections::BTreeSet};

use anyhow::anyhow;
use k8s::{Client, Names};
use policy::{Id, names::printable};

use super::Switch;

#[derive(clap::Args)]
pub struct PodFilter {
    /// Only the pods of this namespace
    #[arg(short, long, env = "PODFENCE_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,

    /// The pods of every namespace, whatever --namespace says
    #[arg(short = 'A', long, env = "PODFENCE_ALL_NAMESPACES", switch = ())]
    pub all_namespaces: bool,

    /// Only this pod
    #[arg(long, env = "PODFENCE_POD", value_name = "[NAMESPACE/]NAME")]
    pod: Option<String>,

    /// Only the pods that now match this label selector, such as app=web or 'tier in (api,db)'
    #[arg(short = 'l', long, env = "PODFENCE_SELECTOR", value_name = "SELECTOR")]
    selector: Option<String>,

    /// The pods that match the selector, as the API server last said.
    #[arg(skip)]
    selected: RefCell<BTreeSet<Id>>,
}

impl PodFilter {
    fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|_| !self.all_namespaces)
    }

    /// The namespace that comes with the name, if one does, and the name.
    fn pod(&self) -> Option<(Option<&str>, &str)> {
        let pod = self.pod.as_deref()?;
        Some(pod.split_once('/').map_or((None, pod), |(namespace, name)| (Some(namespace), name)))
    }

    fn labelled(&self) -> Option<Names<'_>> {
        Some(Names { namespace: self.namespace(), labels: Some(self.selector.as_ref()?), ..Names::of("Pod") })
    }

    pub fn narrows(&self) -> bool {
        self.namespace().is_some() || self.pod.is_some() || self.needs_api()
    }

    /// An agent reports no labels.
    pub fn needs_api(&self) -> bool {
        self.selector.is_some()
    }

    /// Something that is no pod has neither part.
    pub fn matches(&self, namespace: Option<&str>, name: Option<&str>) -> bool {
        let is_in = |wanted: Option<&str>| wanted.is_none_or(|wanted| namespace == Some(wanted));
        let is_selected = |(namespace, name)| self.selected.borrow().contains(&Id::new(namespace, name));
        is_in(self.namespace())
            && self.pod().is_none_or(|(namespace, wanted)| is_in(namespace) && name == Some(wanted))
            && (self.selector.is_none() || namespace.zip(name).is_some_and(is_selected))
    }

    /// Looks up the selector's pods, and warns of a filter that names nothing.
    pub async fn resolve(&self, client: &Client) -> anyhow::Result<()> {
        self.select(client).await?;
        let mut named = Vec::new();
        if let name @ Some(text) = self.namespace() {
            named.push((format!("namespace {text:?}"), Names { name, ..Names::of("Namespace") }));
        }
        if let Some((namespace, name)) = self.pod() {
            if namespace.zip(self.namespace()).is_some_and(|(own, given)| own != given) {
                warn("--pod and --namespace name different namespaces, so nothing matches");
            }
            let namespace = namespace.or(self.namespace());
            let pods = Names { namespace, name: Some(name), ..Names::of("Pod") };
            named.push((format!("pod {name:?}{}", place(namespace)), pods));
        }
        for (what, names) in named {
            match names.list(client).await {
                Ok(found) if found.is_empty() => warn(&format!("there is no {what}")),
                Ok(_) => {}
                Err(error) => warn(&format!("cannot tell whether there is a {what}: {error}")),
            }
        }
        if let Some(selector) = self.selector.as_ref().filter(|_| self.selected.borrow().is_empty()) {
            warn(&format!("no pod{} matches {selector:?}", place(self.namespace())));
        }
        Ok(())
    }

    pub async fn select(&self, client: &Client) -> anyhow::Result<()> {
        if let Some(pods) = self.labelled() {
            let found = pods.list(client).await;
            self.selected
                .replace(found.map_err(|error| anyhow!("cannot list the selector's pods: {error}"))?);
        }
        Ok(())
    }

    /// Follows the selector's pods, and never ends.
    pub async fn keep_selecting(&self, client: &Client) {
        let Some(pods) = self.labelled() else { return std::future::pending().await };
        pods.watch(client, |change| match change {
            Ok(pods) => self.selected.borrow_mut().clone_from(pods),
            Err(error) => warn(&format!("new pods that match the selector may be missed: {error}")),
        })
        .await;
    }
}

fn place(namespace: Option<&str>) -> String {
    namespace.map(|name| format!(" in the namespace {name:?}")).unwrap_or_default()
}

fn warn(message: &str) {
    eprintln!("warning: {}", printable(message));
}
