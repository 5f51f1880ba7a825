//! Single flags, and what every boolean flag has in common.

use std::{env, path::PathBuf};

use clap::{ArgAction, Args, ValueEnum, builder::BoolishValueParser, error::ErrorKind};
use policy::Name;

use super::values::{self, Unsettable, or_unset};

#[derive(Args)]
pub struct NodeName {
    /// The node to enforce for [default: the NODE_NAME variable]
    #[arg(long, alias = "hostname-override", env = "PODFENCE_NODE_NAME", value_name = "NAME", value_parser = or_unset(values::node_name))]
    node_name: Option<Unsettable<Name>>,

    /// The last resort, in kube-router's place.
    #[arg(skip)]
    pub(super) host_name: Option<String>,
}

impl NodeName {
    pub fn get(&self) -> Result<Name, clap::Error> {
        let variable = env::var("NODE_NAME").ok().filter(|text| !text.is_empty());
        let (text, source) = match (self.node_name.clone().flatten(), &variable, &self.host_name) {
            (Some(name), ..) => return Ok(name),
            (_, Some(text), _) => (text, "NODE_NAME"),
            (.., Some(text)) => (text, "the host's name"),
            _ => return Err(usage("no node name: give --node-name, or set NODE_NAME".into())),
        };
        values::node_name(text).map_err(|cause| usage(format!("invalid value {text:?} in {source}: {cause}")))
    }
}

#[derive(Args)]
pub struct RunDir {
    /// The folder of the agent's local socket
    #[arg(long, env = "PODFENCE_RUN_DIR", value_name = "FOLDER", default_value = "/run/podfence")]
    pub run_dir: PathBuf,
}

#[derive(Args)]
pub struct Report {
    /// Lines for people, with more detail if wide, or JSON or YAML for programs
    #[arg(short, long, env = "PODFENCE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    pub output: Output,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Output {
    Text,
    Wide,
    Json,
    Yaml,
}

/// An error that exits as a bad flag does.
pub fn usage(message: String) -> clap::Error {
    clap::Error::raw(ErrorKind::ValueValidation, message + "\n")
}

pub trait Switch {
    /// Makes a boolean flag that comes bare or as `--flag=false`. Clap's derive calls it by name.
    fn switch(self, _: ()) -> Self;
}

impl Switch for clap::Arg {
    fn switch(self, (): ()) -> Self {
        self.action(ArgAction::Set)
            .value_parser(BoolishValueParser::new())
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .default_value("false")
            .required(false)
            .hide_possible_values(true)
    }
}
