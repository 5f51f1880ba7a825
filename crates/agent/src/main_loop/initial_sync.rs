//! Whether enough is known to write the table, and how current that is.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::{Duration, Instant, SystemTime},
};

use dataplane::Dataplane;
use engine::Engine;
use k8s::{Api, Source, Update};
use policy::{Event, Id, Kind, Name};

use crate::health::{Condition, Readiness};

/// The longest that a watch can be dead before that shows.
const UNNOTICED: Duration = Duration::from_secs(30);

/// Nothing is written before every list, the routes and the CNI results are in.
#[derive(Default)]
pub struct InitialSync {
    node: Name,
    from_api: bool,
    unlisted: BTreeSet<Kind>,
    pub has_routes: bool,
    pub has_sandboxes: bool,
    pub has_written: bool,
    /// Whether changes are known to wait, in the queue or behind it.
    pub is_behind: bool,
    /// The pods that name this node, with an address or not.
    local_pods: BTreeSet<Id>,
    /// The sources that cannot be read, each with the cause.
    errors: BTreeMap<Source, String>,
    /// Since when there have been any, as far as the pods' and the policies' watches go.
    failing_since: Option<SystemTime>,
    /// Whether the table may be written without the cluster-wide policies, once that has been asked.
    partial: Option<bool>,
    /// For each kind, the time before which the model has every change.
    listed_at: BTreeMap<Kind, Instant>,
    /// The same for the table, and for the open connections too.
    written_as_of: Option<Instant>,
    pub current_as_of: Option<Instant>,
}

impl InitialSync {
    pub fn new(node: Name, from_api: bool, reads_cni_results: bool) -> Self {
        Self {
            node,
            from_api,
            unlisted: Kind::ALL.into(),
            has_sandboxes: !reads_cni_results,
            ..Self::default()
        }
    }

    pub fn objects(&mut self, update: &Update, readiness: &mut Readiness) {
        self.listed_at.extend(update.current.iter().copied());
        for event in &update.events {
            match event {
                Event::Pod(id, Some(pod)) if pod.node == self.node => _ = self.local_pods.insert(id.clone()),
                Event::Pod(id, _) => _ = self.local_pods.remove(id),
                _ => {}
            }
        }
        for &kind in &update.synced {
            self.unlisted.remove(&kind);
            readiness.met(if self.from_api { Condition::List(kind) } else { Condition::Files });
        }
    }

    /// A retry that fails in the same way is not logged again.
    pub fn source_error(&mut self, source: Source, cause: Option<String>, readiness: &mut Readiness) {
        let Some(cause) = cause else {
            if let Source::Watch(kind) = source {
                readiness.met(Condition::Watch(kind));
            }
            if self.errors.remove(&source).is_some() {
                tracing::info!(source = source.as_str(), "readable again");
            }
            return;
        };
        if self.errors.insert(source, cause.clone()).as_ref() != Some(&cause) {
            tracing::error!(source = source.as_str(), "cannot read, so {}: {cause}", effect(source));
        }
        let blocked = match source {
            Source::Files => vec![Condition::Files],
            Source::Watch(kind) => vec![Condition::List(kind), Condition::Watch(kind)],
            Source::OtherNodes => vec![Condition::List(Kind::ClusterNetworkPolicy)],
            Source::CniResults => Vec::new(),
        };
        blocked.into_iter().for_each(|condition| readiness.explain(condition, &cause));
    }

    /// If only the cluster-wide policies cannot be read, the other tier is better than no table.
    /// It is no better than a table that was written with them, or that closes every pod.
    pub fn is_complete(&mut self, dataplane: Option<&mut impl Dataplane>) -> bool {
        if !self.has_routes
            || !self.has_sandboxes
            || self.unlisted.iter().any(|kind| *kind != Kind::ClusterNetworkPolicy)
        {
            return false;
        }
        let sources = [Source::Watch(Kind::ClusterNetworkPolicy), Source::OtherNodes];
        if self.is_partial()
            && self.partial.is_none()
            && sources.iter().any(|source| self.errors.contains_key(source))
        {
            self.partial =
                dataplane.and_then(|dataplane| dataplane.has_complete_table().ok()).map(|complete| !complete);
            if let Some(partial) = self.partial {
                let choice =
                    if partial { "enforcing NetworkPolicy alone" } else { "leaving the table as it is" };
                tracing::warn!("{choice} until the cluster-wide policies can be read");
            }
        }
        !self.is_partial() || self.partial == Some(true)
    }

    /// The time up to which the model surely has every pod and policy, if that is to be set. Files are
    /// always current.
    pub fn known_until(&mut self, now: SystemTime) -> Option<SystemTime> {
        let is_failing = [Kind::Pod, Kind::NetworkPolicy]
            .iter()
            .any(|kind| self.errors.contains_key(&Source::Watch(*kind)));
        self.failing_since = is_failing.then(|| self.failing_since.unwrap_or(now));
        let stands_still = self.is_behind && self.has_written;
        self.failing_since.unwrap_or(now).checked_sub(UNNOTICED).filter(|_| self.from_api && !stands_still)
    }

    pub fn is_partial(&self) -> bool {
        !self.unlisted.is_empty()
    }

    /// Whether the cluster knows the node's name, or did at the first commit.
    pub fn knows_node(&self, engine: &Engine, readiness: &mut Readiness) -> bool {
        let seen = engine.node().is_some() || !self.local_pods.is_empty();
        let source = if self.from_api { "the cluster has" } else { "the files have" };
        let missing = || format!("{source} no Node {:?} and no pod on one (check --node-name)", self.node);
        readiness.report(Condition::Node, seen.then_some(()).ok_or_else(missing)) || self.has_written
    }

    /// Notes that the table has all that is known. Returns how current that makes it, if more than before.
    pub fn written(&mut self) -> Option<Instant> {
        self.has_written = true;
        let oldest = Api::RELISTED.iter().map(|kind| self.listed_at.get(kind).copied()).min().flatten();
        oldest.filter(|_| mem::replace(&mut self.written_as_of, oldest) != oldest)
    }

    /// The table that was left as it is may be gone.
    pub fn table_edited(&mut self) {
        self.partial.take_if(|partial| !*partial);
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.errors.iter().map(|(source, cause)| {
            format!("cannot read {}, so {}: {cause}", source.as_str(), effect(*source))
        })
    }
}

fn effect(failing: Source) -> &'static str {
    match failing {
        Source::CniResults => "new pods wait for their status",
        _ => "the last good state stays",
    }
}
