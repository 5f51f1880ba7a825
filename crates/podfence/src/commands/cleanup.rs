//! `podfence cleanup`, and `podfence idle`, which lets a DaemonSet run it from an image with no shell.

use std::{
    fs,
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use compiler::{TABLE, TABLES};
use netlink::{Lock, Nftables};
use nft::Op;

use crate::{
    agent_client,
    boot_unit::{BootUnit, NAME},
    flags::{EtcDir, RunDir, StateFolder, Switch},
    runtime,
};

const TIMEOUT: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Wait up to five minutes for a running agent to end, in place of refusing
    #[arg(long, env = "PODFENCE_WAIT", switch = ())]
    pub wait: bool,

    #[command(flatten)]
    pub state: StateFolder,

    #[command(flatten)]
    pub etc: EtcDir,

    #[command(flatten)]
    pub run_dir: RunDir,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut nftables = Nftables::open()?;
    let started = Instant::now();
    let _lock = loop {
        match Lock::try_acquire(&nftables)? {
            Some(lock) => break lock,
            None if args.wait && started.elapsed() < TIMEOUT => thread::sleep(POLL),
            None => bail!("an agent is running on this node: stop it first"),
        }
    };
    // Each step is tried, whatever became of the others.
    let state = args.state.get().map_or(Ok(()), |folder| {
        folder.remove().with_context(|| format!("cannot remove {:?}", folder.file()))
    });
    let tables = delete_tables(&mut nftables);
    if let Err(error) = BootUnit::under(&args.etc.etc_dir).remove() {
        eprintln!("warning: cannot remove {NAME}, which closes nothing without the state: {error}");
    }
    // A killed agent leaves its socket.
    _ = agent_client::path(&args.run_dir.run_dir).and_then(fs::remove_file);
    tables.and(state)?;
    Ok(writeln!(io::stdout(), "table {TABLE} is gone")?)
}

pub fn delete_tables(nftables: &mut Nftables) -> anyhow::Result<()> {
    for table in TABLES.into_iter().flat_map(<[_; 2]>::from) {
        if nftables.exists(table)? {
            nftables.commit(table, &[Op::DeleteTable])?;
        }
    }
    Ok(())
}

pub fn idle() -> anyhow::Result<()> {
    runtime::block_on(async {
        runtime::stop_signal()?.await;
        Ok(())
    })
}
