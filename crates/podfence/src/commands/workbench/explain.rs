//! `podfence explain`

use workbench::{
    endpoints::{PortSpec, admit_absent_pods},
    explain::{Explainer, Verdict},
    inventory::Scope,
    render::explain::{json, text},
};

use super::{
    input::Input,
    output::{Answer, print, warn},
};
use crate::{
    flags::{Output, Report},
    formats::yaml,
};

#[derive(clap::Args)]
pub struct Args {
    /// NAMESPACE/NAME, NAMESPACE/KIND/NAME, NAMESPACE/LABEL=VALUE,..., a node or an address
    source: String,

    /// The same, a Service, or a domain name
    destination: String,

    /// Such as 5432, 53/udp, a port's name, or icmp; a Service with one port needs none
    #[arg(short, long, env = "PODFENCE_PORT", value_name = "PORT")]
    port: Option<PortSpec>,

    #[command(flatten)]
    output: Report,

    #[command(flatten)]
    input: Input,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    let ends = [&*args.source, &args.destination];
    let mut loaded = args.input.load_in_force(Scope::Services, &ends)?;
    admit_absent_pods(&mut loaded.inventory, &ends, &loaded.default_namespace).into_iter().for_each(warn);
    let classes = loaded.classes();
    let mut explainer = Explainer::new(&classes, &loaded.default_namespace);
    let explanation = explainer.explain(&args.source, &args.destination, args.port.as_ref())?;
    print(|out| match args.output.output {
        Output::Text | Output::Wide => text(out, &explanation),
        Output::Json => json(out, &explanation),
        Output::Yaml => yaml(out, |out| json(out, &explanation)),
    })?;
    Ok(match explanation.verdict {
        Verdict::Allowed => Answer::Yes,
        Verdict::Denied | Verdict::Partly => Answer::No,
        Verdict::Unknown => Answer::Unknown,
    })
}
