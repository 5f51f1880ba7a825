//! `podfence diff`

use std::{collections::BTreeSet, path::PathBuf, slice};

use anyhow::{bail, ensure};
use itertools::Itertools;
use loader::Loader;
use workbench::{
    diff::diff,
    inventory::{Gap, InventoryBuilder, Scope},
    matrix::Matrix,
    pod_classes::PodClasses,
    render::{self, Out},
};

use super::{
    input::{Input, check_gaps, path},
    output::{Answer, Progress, print},
};
use crate::formats::yaml;

#[derive(clap::Args)]
#[command(after_help = "\
Forms:
  podfence diff OLD NEW               two sets of files, both over those of -f
  podfence diff NEW                   the cluster, or -f, and a set of files that replaces it all
  podfence diff --with CHANGE         the cluster, or -f, and the same with the files applied
  podfence diff -f CHANGE             as `kubectl diff -f`: the cluster, with the files applied")]
pub struct Args {
    /// [OLD] NEW: each a file, a folder, or - for standard input
    #[arg(value_name = "PATH", num_args = 0..=2, value_parser = path())]
    sets: Vec<PathBuf>,

    /// Lines for people, Markdown for a pull request, or JSON or YAML for programs
    #[arg(short, long, env = "PODFENCE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "wide")]
    Text,
    #[value(alias = "md")]
    Markdown,
    Json,
    Yaml,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    let [mut before, mut after] = args.input.finish(sides(args)?)?;
    before.align_names(&after);
    after.align_names(&before);
    let inventories = [before, after];
    let addressing = args.input.addressing(&inventories.each_ref());
    let [before, after] = inventories.each_ref().map(|inventory| PodClasses::new(inventory, &addressing));
    let is_complete = check_gaps(&[&before, &after])?;
    let matrices = [Matrix::new(&before), Matrix::new(&after)];
    let diff = Progress::during("comparing", || diff(matrices.each_ref(), args.input.namespace()));
    // A flag that is not known may be what has changed.
    let doubts = inventories.iter().filter_map(|inventory| inventory.agent.doubt.clone()).dedup();
    let doubts = Vec::from_iter(doubts.map(|cause| Gap {
        kind: "DaemonSet",
        except: BTreeSet::new(),
        cause,
        source: None,
    }));
    let unknown = &[&before.inventory.gaps[..], &doubts].concat();
    print(|out| match args.output {
        Format::Text => render::diff::text(out, &diff),
        Format::Markdown => render::diff::markdown(out, &diff, unknown),
        Format::Json => out.json_with_gaps(&diff, unknown),
        Format::Yaml => yaml(out, |out| out.json_with_gaps(&diff, unknown)),
    })?;
    Ok(Answer::of(!diff.is_empty(), is_complete && doubts.is_empty()))
}

fn sides(Args { sets, input, .. }: &Args) -> anyhow::Result<[InventoryBuilder; 2]> {
    input.check_stdin(sets)?;
    let over = |mut builder: InventoryBuilder, paths: &[PathBuf]| {
        input.add_layer(&mut builder, paths).map(|_| builder)
    };
    // A render that failed must not pass for a change that does nothing.
    let applied = |mut builder: InventoryBuilder, paths: &[PathBuf]| {
        ensure!(input.add_layer(&mut builder, paths)? > 0 || paths.is_empty(), "the change has no object");
        Ok(builder)
    };
    let base = || input.base(Scope::Workloads, &[]);
    let [before, after] = match &sets[..] {
        [old, new] => {
            let shared = input.files()?;
            [over(shared.clone(), slice::from_ref(old))?, over(shared, slice::from_ref(new))?]
        }
        [new] => {
            let before = base()?;
            let after = over(InventoryBuilder::new(before.namespace()), slice::from_ref(new))?;
            [before, after]
        }
        [] if !input.with.is_empty() => base().map(|base| [base.clone(), base])?,
        [] if !input.filename.is_empty() => {
            let cluster = input.cluster(Scope::Workloads, &[])?;
            [cluster.clone(), applied(cluster, &input.filename)?]
        }
        _ => bail!("there is nothing to compare: give OLD NEW, or --with FILE"),
    };
    Ok([before, applied(after, &input.with)?])
}
