//! `podfence install-boot-unit`, the agent's init container.

use std::io::{self, Write};

use agent::boot_report;
use policy::names::printable;

use crate::{
    boot_unit::{BootUnit, NAME},
    flags::{EtcDir, RunDir, StateFolder, usage},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    state: StateFolder,

    #[command(flatten)]
    etc: EtcDir,

    #[command(flatten)]
    run_dir: RunDir,
}

/// A node that cannot have the unit is no failure, since that would keep the agent from starting.
pub fn run(args: &Args) -> anyhow::Result<()> {
    let state = args.state.get().ok_or_else(|| usage("the boot unit needs a --state-dir".into()))?;
    let report = BootUnit::under(&args.etc.etc_dir).install(&state).map_err(|error| format!("{error:#}"));
    if let Err(error) = boot_report::write(&args.run_dir.run_dir, &report) {
        eprintln!("warning: cannot leave the outcome in {:?} for the agent: {error}", args.run_dir.run_dir);
    }
    match report {
        Ok(()) => writeln!(io::stdout(), "{NAME} is installed")?,
        Err(cause) => eprintln!("warning: boot is not covered: {}", printable(&cause)),
    }
    Ok(())
}
