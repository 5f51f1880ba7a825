//! Whether enough is known to write the table.

use std::collections::{BTreeMap, BTreeSet};

use k8s::Source;
use policy::Kind;

use super::writer::Writer;

/// Nothing is written before every list, the routes and the records are in.
pub struct Inputs {
    pub unlisted: BTreeSet<Kind>,
    pub has_routes: bool,
    pub has_records: bool,
    /// The sources that cannot be read, each with the cause.
    pub troubles: BTreeMap<Source, String>,
    /// Whether the table may be written without the cluster-wide policies, once that has been asked.
    partial: Option<bool>,
}

impl Inputs {
    pub fn new(reads_records: bool) -> Self {
        Self {
            unlisted: Kind::ALL.into(),
            has_routes: false,
            has_records: !reads_records,
            troubles: BTreeMap::new(),
            partial: None,
        }
    }

    /// If only the cluster-wide policies cannot be read, the other tier is better than no table.
    /// It is no better than a table that was written with them, or that closes every pod.
    pub fn suffice(&mut self, writer: Option<&mut Writer>) -> bool {
        if !self.has_routes
            || !self.has_records
            || self.unlisted.iter().any(|kind| *kind != Kind::ClusterNetworkPolicy)
        {
            return false;
        }
        let sources = [Source::Watch(Kind::ClusterNetworkPolicy), Source::OtherNodes];
        if self.is_partial()
            && self.partial.is_none()
            && sources.iter().any(|source| self.troubles.contains_key(source))
        {
            self.partial = writer.and_then(|writer| writer.has_whole_table().ok()).map(|whole| !whole);
            match self.partial {
                Some(true) => tracing::warn!(
                    "enforcing NetworkPolicy alone until the cluster-wide policies can be read"
                ),
                Some(false) => {
                    tracing::warn!("leaving the table as it is until the cluster-wide policies can be read")
                }
                None => {}
            }
        }
        !self.is_partial() || self.partial == Some(true)
    }

    pub fn is_partial(&self) -> bool {
        !self.unlisted.is_empty()
    }

    /// The table that was left as it is may be gone.
    pub fn table_edited(&mut self) {
        self.partial.take_if(|partial| !*partial);
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.troubles.iter().map(|(source, cause)| {
            format!("cannot read {}, so the last good state stays: {cause}", source.as_str())
        })
    }
}
