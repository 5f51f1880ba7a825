//! `podfence cleanup`, and the two commands that let a DaemonSet run it from an image with no shell.

use std::{
    fs,
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

use anyhow::bail;
use compiler::{TABLE, TABLES};
use netlink::{Lock, Nftables};
use nft::Op;
use policy::Id;

use crate::{
    flags::{Credentials, RunDir, Switch, values},
    runtime, socket,
};

const PATIENCE: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Wait up to five minutes for a running agent to end, in place of refusing
    #[arg(long, env = "PODFENCE_WAIT", switch = ())]
    pub wait: bool,

    #[command(flatten)]
    pub run_dir: RunDir,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut nftables = Nftables::open()?;
    let started = Instant::now();
    let _lock = loop {
        match Lock::try_acquire(&nftables)? {
            Some(lock) => break lock,
            None if args.wait && started.elapsed() < PATIENCE => thread::sleep(POLL),
            None => bail!("an agent is running on this node: stop it first"),
        }
    };
    for table in TABLES.into_iter().flat_map(<[_; 2]>::from) {
        if nftables.exists(table)? {
            nftables.commit(table, &[Op::DeleteTable])?;
        }
    }
    // A killed agent leaves its socket.
    _ = socket::path(&args.run_dir.run_dir).and_then(fs::remove_file);
    Ok(writeln!(io::stdout(), "table {TABLE} is gone")?)
}

pub fn idle() -> anyhow::Result<()> {
    runtime::block_on(async {
        runtime::stop_signal()?.await;
        Ok(())
    })
}

#[derive(clap::Args)]
pub struct RolloutArgs {
    #[arg(value_name = "NAMESPACE/NAME", value_parser = values::object_id)]
    daemon_set: Id,

    #[command(flatten)]
    credentials: Credentials,
}

/// Helm waits for a hook that is a Job, and not for one that is a DaemonSet.
pub fn await_rollout(args: &RolloutArgs) -> anyhow::Result<()> {
    runtime::block_on(async {
        let (api, started, id) = (args.credentials.connect().await?, Instant::now(), &args.daemon_set);
        let mut last = String::new();
        while started.elapsed() < PATIENCE {
            let state = match api.rollout(id).await {
                Ok(Some((ready, wanted))) if ready >= wanted => {
                    return Ok(writeln!(io::stdout(), "{id} is ready on all {wanted} nodes")?);
                }
                Ok(Some((ready, wanted))) => format!("{id} is ready on {ready} of {wanted} nodes"),
                Ok(None) => format!("{id} has not been scheduled yet"),
                Err(error) => format!("cannot read {id}: {error}"),
            };
            if state != last {
                eprintln!("{state}");
                last = state;
            }
            tokio::time::sleep(POLL).await;
        }
        bail!("after {PATIENCE:?}, {last}")
    })
}
