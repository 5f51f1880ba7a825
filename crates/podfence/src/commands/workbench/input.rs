//! What the commands read: a cluster or files, and other files over that.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context as _, bail, ensure};
use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser};
use itertools::Itertools;
use k8s::DEFAULT_NAMESPACE;
use loader::{Exclude, Loader, STDIN};
use policy::Name;
use workbench::{
    addressing::{Addressing, Family},
    endpoints::namespaces_for,
    inventory::{Gap, Inventory, InventoryBuilder, Lister, Scope},
    limits::close_past_limits,
    pod_classes::PodClasses,
};

use super::output::{Progress, warn};
use crate::{
    flags::{AgentOptions, KubeContext, Switch, values},
    runtime,
};

const MAX_WARNINGS: usize = 50;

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

    /// Leave out the files and subfolders whose name or path matches, such as charts or '**/test/*.yaml'; may be repeated
    #[arg(long, env = "PODFENCE_EXCLUDE", value_name = "GLOB")]
    exclude: Vec<Exclude>,

    /// The namespace to show, and that of objects and names that have none
    #[arg(short, long, env = "PODFENCE_NAMESPACE", value_name = "NAME", value_parser = values::node_name)]
    namespace: Option<Name>,

    /// Show every namespace, whatever --namespace says
    #[arg(short = 'A', long, env = "PODFENCE_ALL_NAMESPACES", switch = ())]
    all_namespaces: bool,

    #[command(flatten)]
    context: KubeContext,

    /// The cluster's pod ranges, for pods that have no address yet [default: from the Nodes]
    #[arg(long, env = "PODFENCE_POD_CIDRS", value_name = "CIDR,...", value_parser = values::cidrs)]
    pod_cidrs: Vec<values::Cidrs>,

    /// Evaluate one address family only
    #[arg(long, env = "PODFENCE_FAMILY", value_name = "FAMILY", ignore_case = true, value_parser = family())]
    family: Option<Family>,

    /// Evaluate as if the audited policies were enforced
    #[arg(long, env = "PODFENCE_INCLUDE_AUDITED", switch = ())]
    include_audited: bool,

    #[command(flatten)]
    agent: AgentOptions,
}

fn family() -> impl TypedValueParser<Value = Family> {
    let family = |name: String| if name.eq_ignore_ascii_case("ipv4") { Family::IPv4 } else { Family::IPv6 };
    PossibleValuesParser::new(["ipv4", "ipv6"]).map(family)
}

pub struct Loaded {
    pub inventory: Inventory,
    pub addressing: Addressing,
    /// The namespace of names that have none.
    pub default_namespace: Name,
}

impl Loaded {
    pub fn classes(&self) -> PodClasses<'_> {
        PodClasses::new(&self.inventory, &self.addressing)
    }
}

impl Input {
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|_| !self.all_namespaces)
    }

    /// `others` are the paths that the command reads by itself.
    pub fn check_stdin<'a>(&'a self, others: impl IntoIterator<Item = &'a PathBuf>) -> anyhow::Result<()> {
        let paths = self.filename.iter().chain(&self.with).chain(others);
        let count = paths.filter(|path| *path == Path::new(STDIN)).count();
        ensure!(count <= 1, "standard input can be read only once");
        Ok(())
    }

    /// `mentioned` are endpoints such as `shop/web`. Their namespaces are tried if the whole cluster may not be read.
    pub fn load(&self, scope: Scope, mentioned: &[&str]) -> anyhow::Result<Loaded> {
        self.check_stdin([])?;
        let mut builder = self.base(scope, mentioned)?;
        self.add_layer(&mut builder, &self.with)?;
        let default_namespace = builder.namespace();
        let [inventory] = self.finish([builder])?;
        Ok(Loaded { addressing: self.addressing(&[&inventory]), inventory, default_namespace })
    }

    /// The same, for an answer about what packets do now: an agent in audit mode enforces no policy.
    pub fn load_in_force(&self, scope: Scope, mentioned: &[&str]) -> anyhow::Result<Loaded> {
        let mut loaded = self.load(scope, mentioned)?;
        let Inventory { cluster, agent, .. } = &mut loaded.inventory;
        if agent.audit && !self.include_audited {
            warn(
                "the agent is in audit mode, and denies nothing; --include-audited shows what it would deny",
            );
            cluster.policies.values_mut().for_each(|policy| Arc::make_mut(policy).audited = true);
        }
        Ok(loaded)
    }

    /// The files of `-f`, or else the cluster.
    pub fn base(&self, scope: Scope, mentioned: &[&str]) -> anyhow::Result<InventoryBuilder> {
        if self.filename.is_empty() { self.cluster(scope, mentioned) } else { self.files() }
    }

    pub fn files(&self) -> anyhow::Result<InventoryBuilder> {
        let mut builder = InventoryBuilder::new(self.namespace.clone().unwrap_or(DEFAULT_NAMESPACE));
        self.add_layer(&mut builder, &self.filename)?;
        Ok(builder)
    }

    pub fn cluster(&self, scope: Scope, mentioned: &[&str]) -> anyhow::Result<InventoryBuilder> {
        runtime::block_on(async {
            let client = self.context.connect().await.context("without -f, the cluster is read")?;
            let default = self.namespace.clone().unwrap_or_else(|| client.default_namespace().into());
            let mentioned = mentioned.iter().flat_map(|end| namespaces_for(end));
            let mentioned = mentioned.filter_map(|name| values::node_name(name).ok());
            let namespaces = &mentioned.chain([default.clone()]).collect();
            let spinner = Progress::start();
            let progress = &|plural: &str, count| spinner.say(format!("listing {plural}: {count}"));
            Ok(Lister { client, namespaces, progress, builder: InventoryBuilder::new(default) }
                .list(scope)
                .await?)
        })
    }

    /// Prints the warnings, and refuses input that would make any answer an empty one.
    pub fn finish<const N: usize>(&self, builders: [InventoryBuilder; N]) -> anyhow::Result<[Inventory; N]> {
        warn_of_all(builders.iter().flat_map(|builder| &builder.warnings).map(ToString::to_string));
        let mut inventories = builders.map(InventoryBuilder::finish);
        if self.include_audited {
            let policies =
                inventories.iter_mut().flat_map(|inventory| inventory.cluster.policies.values_mut());
            policies.for_each(|policy| Arc::make_mut(policy).audited = false);
        }
        let mut warnings = Vec::new();
        for inventory in &mut inventories {
            inventory.agent = self.agent.settings(inventory);
            inventory.agent_as_written = AgentOptions::default().settings(inventory);
            warnings.extend(inventory.agent.doubt.iter().chain(&inventory.agent.absence).cloned());
            warnings.extend(close_past_limits(inventory));
        }
        warn_of_all(warnings.into_iter());
        warn_of_gaps(inventories.iter().flat_map(|inventory| &inventory.gaps));
        let is_blank = |Inventory { cluster, gaps, .. }: &Inventory| {
            cluster.namespaces.is_empty() && cluster.policies.is_empty() && gaps.is_empty()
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
        Addressing::new(inventories, &self.pod_cidrs.concat(), self.family)
    }

    /// Returns how many objects there were.
    pub fn add_layer(&self, builder: &mut InventoryBuilder, paths: &[PathBuf]) -> anyhow::Result<usize> {
        let progress = Progress::start();
        builder.exclude.clone_from(&self.exclude);
        Ok(builder.add_layer(paths, &|file| progress.say(format!("reading {}", file.display())))?)
    }
}

/// Of many templates of one chart, the first is enough.
fn warn_of_gaps<'a>(gaps: impl Iterator<Item = &'a Gap>) {
    let whole_file = |gap: &'a Gap| {
        let source = gap.source.as_ref().filter(|source| source.line.is_none())?;
        Some((gap.kind, gap.cause.rsplit_once(&*source.file)?.1))
    };
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for gap in gaps {
        groups.entry(whole_file(gap).ok_or_else(|| gap.to_string())).or_default().insert(gap.to_string());
    }
    warn_of_all(groups.values().filter_map(|group| match (group.first()?, group.len() - 1) {
        (only, 0) => Some(only.clone()),
        (first, more) => Some(format!("{first} (and {more} more like it)")),
    }));
}

fn warn_of_all(messages: impl Iterator<Item = String>) {
    let mut messages = messages.unique();
    messages.by_ref().take(MAX_WARNINGS).for_each(warn);
    if let more @ 1.. = messages.count() {
        warn(format!("and {more} more"));
    }
}

/// For answers about all workloads: fails if any might be wrong, and says whether none is missing.
pub fn check_gaps(sides: &[&PodClasses<'_>]) -> anyhow::Result<bool> {
    for classes in sides {
        // A policy counts even in a namespace that has no workload in the files.
        let gaps =
            classes.deciding_gaps(classes.inventory.cluster.namespaces.keys().chain([&DEFAULT_NAMESPACE]));
        if let Some(gap) = gaps.iter().find(|gap| gap.source.is_some()) {
            bail!("there is no answer while {} objects are unknown", gap.kind);
        }
    }
    check_listed(sides)
}

/// The same for `lint`, which checks the rest of the files if a part cannot be read.
pub fn check_listed(sides: &[&PodClasses<'_>]) -> anyhow::Result<bool> {
    let mut is_readable = true;
    for classes in sides {
        let namespaces = classes.inventory.workloads.iter().map(|workload| &workload.id.namespace);
        let gaps = classes.deciding_gaps(namespaces);
        if let Some(gap) = gaps.iter().find(|gap| gap.source.is_none()) {
            bail!("there is no answer while {} objects are unknown", gap.kind);
        }
        is_readable &= gaps.is_empty();
    }
    if sides.iter().any(|classes| classes.has_guesses()) {
        warn(
            "some pods have no address yet, and are taken to be outside the blocks that might hold them; --pod-cidrs can settle that",
        );
    }
    let is_complete = sides.iter().all(|classes| classes.inventory.gap("Pod", None).is_none());
    if is_complete && sides.iter().all(|classes| classes.inventory.workloads.is_empty()) {
        warn("the input has no workload");
    }
    Ok(is_complete && is_readable)
}
