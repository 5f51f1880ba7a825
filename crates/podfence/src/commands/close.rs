//! `podfence close`

use std::io::{self, Write};

use anyhow::bail;
use compiler::{LEASE_TIME, TABLE};
use dataplane::PodRanges;
use itertools::Itertools;
use netlink::{Lock, Nftables};

use crate::flags::{
    usage,
    values::{self, Cidrs},
};

#[derive(clap::Args)]
pub struct Args {
    /// This node's pod ranges
    #[arg(long, env = "PODFENCE_POD_CIDRS", value_name = "CIDR,...", required = true, value_parser = values::cidrs)]
    pod_cidrs: Vec<Cidrs>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let pod_ranges = args.pod_cidrs.concat();
    if pod_ranges.is_empty() {
        return Err(usage("--pod-cidrs names no range".into()).into());
    }
    let mut nftables = Nftables::open()?;
    let lock = Lock::try_acquire(&nftables)?;
    if nftables.exists(TABLE)? {
        return Ok(writeln!(io::stdout(), "table {TABLE} is there already, and stays as it is")?);
    }
    if lock.is_none() {
        bail!("an agent is running on this node, and has not written its table yet: see `podfence status`");
    }
    let ranges = pod_ranges.iter().join(", ");
    dataplane::close(&mut nftables, PodRanges { ranges: pod_ranges, are_shared: false }, &[], true)?;
    let minutes = LEASE_TIME.as_secs() / 60;
    Ok(writeln!(io::stdout(), "closed {ranges} until an agent takes over, or for {minutes} minutes")?)
}
