//! The one line that says which files of a folder were skipped.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use crate::error::Error;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Template,
    Kustomize,
    Encrypted,
    NoManifest,
    BrokenLink,
}

impl Reason {
    /// For one file, and for several.
    fn nouns(self) -> [&'static str; 2] {
        match self {
            Self::Template => ["template", "templates"],
            Self::Kustomize => ["kustomization or patch", "kustomizations and patches"],
            Self::Encrypted => ["SOPS-encrypted file", "SOPS-encrypted files"],
            Self::NoManifest => ["file that is no manifest", "files that are no manifests"],
            Self::BrokenLink => ["broken link", "broken links"],
        }
    }

    /// The one that makes manifests of such files.
    fn command(self) -> Option<&'static str> {
        match self {
            Self::Template => Some("`helm template`"),
            Self::Kustomize => Some("`kustomize build`"),
            Self::Encrypted => Some("`sops decrypt`"),
            Self::NoManifest | Self::BrokenLink => None,
        }
    }

    pub fn remedy_for_policy(self) -> String {
        let ([noun, _], command) = (self.nouns(), self.command().unwrap_or("it"));
        format!("this {noun} holds a policy: pipe {command} to `-f -`, or leave it out with --exclude")
    }
}

#[derive(Default)]
pub struct Skipped(BTreeMap<Reason, BTreeSet<PathBuf>>);

impl Skipped {
    pub fn add(&mut self, reason: Reason, file: &Path) {
        self.0.entry(reason).or_default().insert(file.into());
    }

    pub fn summary(&self, folder: &Path) -> Option<Error> {
        let describe = |(reason, files): (&Reason, &BTreeSet<PathBuf>)| {
            let first = files.first().map(|file| file.strip_prefix(folder).unwrap_or(file))?.display();
            Some(match (files.len(), reason.nouns()) {
                (1, [one, _]) => format!("1 {one} ({first})"),
                (count, [_, several]) => format!("{count} {several} ({first}, …)"),
            })
        };
        let what = Vec::from_iter(self.0.iter().filter_map(describe)).join(", ");
        let how = match Vec::from_iter(self.0.keys().filter_map(|reason| reason.command())).join(" or ") {
            commands if commands.is_empty() => commands,
            commands => format!("; to render, pipe {commands} to `-f -`"),
        };
        (!self.0.is_empty()).then(|| Error::new(folder, None, format!("skipped {what}{how}")))
    }
}
