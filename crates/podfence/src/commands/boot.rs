//! `podfence boot`, which the boot unit runs before each start of kubelet.

use std::io::{self, Write};

use agent::state::State;
use anyhow::Context;
use compiler::TABLE;
use dataplane::PodRanges;
use ipnet::IpNet;
use itertools::Itertools;
use netlink::{Lock, Nftables};
use policy::names::printable;

use super::cleanup;
use crate::{
    boot_unit::{BootUnit, NAME},
    flags::{EtcDir, StateFolder, usage},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    state: StateFolder,

    #[command(flatten)]
    etc: EtcDir,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let folder = args.state.get().ok_or_else(|| usage("the boot unit needs a --state-dir".into()))?;
    let mut nftables = Nftables::open()?;
    let say = |text: &str| Ok(writeln!(io::stdout(), "{}", printable(text))?);
    let Some(_lock) = Lock::try_acquire(&nftables)? else {
        return say("an agent is running on this node, so nothing changes");
    };
    // A file that cannot be read is no sign of an uninstall, and names no range that is safe to close.
    let state =
        folder.read().with_context(|| format!("cannot use {:?}, so nothing changes", folder.file()))?;
    match state {
        None => {
            cleanup::delete_tables(&mut nftables)?;
            BootUnit::under(&args.etc.etc_dir).remove().with_context(|| format!("cannot remove {NAME}"))?;
            folder.remove().with_context(|| format!("cannot remove {:?}", folder.flows_file()))?;
            say(&format!("podfence has been uninstalled, so its tables and {NAME} are gone"))
        }
        Some(_) if nftables.exists(TABLE)? => {
            say(&format!("table {TABLE} is there already, and stays as it is"))
        }
        Some(State { default_deny: false, .. }) => say("the default deny is not in force, so pods stay open"),
        Some(State { pod_ranges, shared_ranges, pod_bridges, .. }) => {
            let ranges = IpNet::aggregate(&pod_ranges);
            let bridges = Vec::from_iter(pod_bridges.into_iter().unique());
            dataplane::close(
                &mut nftables,
                PodRanges { ranges: ranges.clone(), are_shared: shared_ranges },
                &bridges,
                false,
            )?;
            say(&format!("closed {} until an agent takes over", ranges.iter().join(", ")))
        }
    }
}
