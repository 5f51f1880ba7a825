//! What the commands read: a cluster or files, and other files over that.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{bail, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use k8s::DEFAULT_NAMESPACE;
use loader::{
    files::STDIN,
    listing::Lister,
    survey::{Scope, Survey},
};
use policy::{Name, inventory::Inventory};
use workbench::{Addressing, Family, Scene};

use super::output::{Progress, warn};
use crate::{
    flags::{KubeContext, Switch, values},
    runtime,
};

const MOST_WARNINGS: usize = 50;

pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(values::input_path)
}

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct Input {
    /// Read this file or folder, or - for standard input, in place of the cluster; may be repeated
    #[arg(short, long, env = "PODFENCE_FILENAME", value_name = "PATH", value_parser = path())]
    pub filename: Vec<PathBuf>,

    /// Lay this file or folder over the input, as if it were applied; may be repeated
    #[arg(long, env = "PODFENCE_WITH", value_name = "PATH", value_parser = path())]
    pub with: Vec<PathBuf>,

    /// The namespace to show, and that of objects and names that have none
    #[arg(short, long, env = "PODFENCE_NAMESPACE", value_name = "NAME", value_parser = values::node_name)]
    namespace: Option<Name>,

    #[command(flatten)]
    context: KubeContext,

    /// The cluster's pod ranges, for pods that have no address yet [default: from the Nodes]
    #[arg(long, env = "PODFENCE_POD_CIDRS", value_name = "CIDR,...", value_parser = values::cidrs)]
    pod_cidrs: Vec<values::Cidrs>,

    /// Judge one address family only
    #[arg(long, env = "PODFENCE_FAMILY", value_name = "FAMILY", ignore_case = true)]
    family: Option<FamilyName>,

    /// Judge as if the audited policies were enforced
    #[arg(long, env = "PODFENCE_INCLUDE_AUDITED", switch = ())]
    include_audited: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FamilyName {
    Ipv4,
    Ipv6,
}

pub struct Loaded {
    pub inventory: Inventory,
    pub addressing: Addressing,
    /// The namespace of names that have none.
    pub home: Name,
}

impl Loaded {
    pub fn scene(&self) -> Scene<'_> {
        Scene::new(&self.inventory, &self.addressing)
    }
}

impl Input {
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// `others` are the paths that the command reads by itself.
    pub fn check_stdin<'a>(&'a self, others: impl IntoIterator<Item = &'a PathBuf>) -> anyhow::Result<()> {
        let paths = self.filename.iter().chain(&self.with).chain(others);
        ensure!(
            paths.filter(|path| *path == Path::new(STDIN)).count() <= 1,
            "standard input can be read only once"
        );
        Ok(())
    }

    /// `mentioned` are ends such as `shop/web`. Their namespaces are tried if the whole cluster may not be read.
    pub fn load<'a>(
        &self,
        scope: Scope,
        mentioned: impl IntoIterator<Item = &'a str>,
    ) -> anyhow::Result<Loaded> {
        self.check_stdin([])?;
        let mut survey = if self.filename.is_empty() {
            self.cluster(scope, mentioned)?
        } else {
            self.files(&self.filename)?
        };
        lay(&mut survey, &self.with)?;
        let home = survey.namespace().clone();
        let [inventory] = self.finish([survey])?;
        Ok(Loaded { addressing: self.addressing(&[&inventory]), inventory, home })
    }

    pub fn files(&self, paths: &[PathBuf]) -> anyhow::Result<Survey> {
        let mut survey = Survey::new(self.namespace.clone().unwrap_or(DEFAULT_NAMESPACE));
        lay(&mut survey, paths)?;
        Ok(survey)
    }

    pub fn cluster<'a>(
        &self,
        scope: Scope,
        mentioned: impl IntoIterator<Item = &'a str>,
    ) -> anyhow::Result<Survey> {
        runtime::block_on(async {
            let lister = Lister::connect(self.context.kubeconfig(), self.context.name()).await;
            let lister = lister
                .map_err(|error| anyhow::Error::from(error).context("without -f, the cluster is read"))?;
            let home = self.namespace.clone().unwrap_or_else(|| lister.namespace());
            let mentioned =
                mentioned.into_iter().filter_map(|end| values::node_name(end.split_once('/')?.0).ok());
            let namespaces = BTreeSet::from_iter(mentioned.chain([home.clone()]));
            let (mut survey, progress) = (Survey::new(home), Progress::start());
            lister
                .fill(&mut survey, scope, &namespaces, &|plural, count| {
                    progress.say(format!("listing {plural}: {count}"))
                })
                .await?;
            Ok(survey)
        })
    }

    /// Prints the warnings, and refuses input that would make any answer an empty one.
    pub fn finish<const N: usize>(&self, mut surveys: [Survey; N]) -> anyhow::Result<[Inventory; N]> {
        let mut said = BTreeSet::new();
        let warnings = surveys
            .iter_mut()
            .flat_map(|survey| survey.warnings.drain(..))
            .map(|warning| warning.to_string());
        let warnings = Vec::from_iter(warnings.filter(|warning| said.insert(warning.clone())));
        warnings.iter().take(MOST_WARNINGS).for_each(warn);
        if let more @ 1.. = warnings.len().saturating_sub(MOST_WARNINGS) {
            warn(format!("and {more} more"));
        }
        let mut inventories = surveys.map(Survey::finish);
        let gaps = inventories.iter().flat_map(|inventory| &inventory.gaps).map(ToString::to_string);
        BTreeSet::from_iter(gaps).iter().for_each(warn);
        if self.include_audited {
            let policies =
                inventories.iter_mut().flat_map(|inventory| inventory.cluster.policies.values_mut());
            policies.for_each(|policy| std::sync::Arc::make_mut(policy).audited = false);
        }
        let is_blank = |inventory: &Inventory| {
            inventory.cluster.namespaces.is_empty()
                && inventory.cluster.policies.is_empty()
                && inventory.gaps.is_empty()
        };
        ensure!(!inventories.iter().all(is_blank), "the input has no workload and no policy");
        if let Some(name) = self.namespace() {
            let may_have = |inventory: &Inventory| {
                inventory.cluster.namespaces.contains_key(name) || inventory.gap("Namespace", None).is_some()
            };
            ensure!(inventories.iter().any(may_have), "there is no namespace {name:?}");
        }
        Ok(inventories)
    }

    pub fn addressing(&self, inventories: &[&Inventory]) -> Addressing {
        let family = self.family.map(|name| match name {
            FamilyName::Ipv4 => Family::IPv4,
            FamilyName::Ipv6 => Family::IPv6,
        });
        Addressing::new(inventories, &self.pod_cidrs.concat(), family)
    }
}

/// Returns how many objects there were.
pub fn lay(survey: &mut Survey, paths: &[PathBuf]) -> anyhow::Result<usize> {
    let progress = Progress::start();
    Ok(survey.load(paths, &|file| progress.say(format!("reading {}", file.display())))?)
}

/// For answers about all workloads: fails if any might be wrong, and says whether none is missing.
pub fn vouch(scenes: &[&Scene<'_>]) -> anyhow::Result<bool> {
    for scene in scenes {
        if let [gap, ..] =
            scene.doubts(scene.inventory.workloads.iter().map(|workload| &workload.id.namespace))[..]
        {
            bail!("there is no answer while {} objects are unknown", gap.kind);
        }
    }
    if scenes.iter().any(|scene| scene.guesses()) {
        warn(
            "some pods have no address yet, and are taken to be outside the blocks that might hold them; --pod-cidrs can settle that",
        );
    }
    let is_complete = scenes.iter().all(|scene| scene.inventory.gap("Pod", None).is_none());
    if is_complete && scenes.iter().all(|scene| scene.inventory.workloads.is_empty()) {
        warn("the input has no workload");
    }
    Ok(is_complete)
}
