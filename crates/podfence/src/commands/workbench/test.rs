//! `podfence test`

use std::path::PathBuf;

use anyhow::ensure;
use loader::yaml_records;
use workbench::{
    endpoints::admit_absent_pods,
    explain::Explainer,
    inventory::Scope,
    render::test::{json, text},
    test::{Case, test},
};

use super::{
    input::{Input, path},
    output::{Answer, print, warn},
};
use crate::{
    flags::{Output, Report},
    formats::yaml,
};

#[derive(clap::Args)]
#[command(after_help = "\
The file is a list such as:
  - {from: shop/web, to: shop/db, port: 5432/tcp, expect: allowed}
  - {from: shop/web, to: api.example.com, port: 443, expect: allowed}
  - {from: 203.0.113.7, to: shop/db, port: 5432, expect: denied}")]
pub struct Args {
    /// The connections, or - for standard input
    #[arg(value_parser = path())]
    file: PathBuf,

    #[command(flatten)]
    output: Report,

    #[command(flatten)]
    input: Input,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    args.input.check_stdin([&args.file])?;
    let cases = yaml_records::<Case>(&args.file, "tests")?;
    ensure!(!cases.is_empty(), "{} lists no connection", args.file.display());
    let mentioned = Vec::from_iter(cases.iter().flat_map(|(_, case)| [&*case.from, &case.to]));
    let mut loaded = args.input.load_in_force(Scope::Services, &mentioned)?;
    admit_absent_pods(&mut loaded.inventory, &mentioned, &loaded.default_namespace)
        .into_iter()
        .for_each(warn);
    let classes = loaded.classes();
    let report = test(Explainer::new(&classes, &loaded.default_namespace), &cases);
    print(|out| match args.output.output {
        Output::Text | Output::Wide => text(out, &report),
        Output::Json => json(out, &report),
        Output::Yaml => yaml(out, |out| json(out, &report)),
    })?;
    // A list with a wrong name in it is broken, whatever the rest finds.
    Ok(if report.unanswered > 0 { Answer::Unknown } else { Answer::of(report.failed > 0, true) })
}
