//! `podfence await-rollout`. Helm waits for a hook that is a Job, and not for one that is a DaemonSet.

use std::{
    cell::RefCell,
    io::{self, Write},
    time::Duration,
};

use anyhow::anyhow;
use policy::Id;
use policy::names::printable;
use tokio::time::timeout;

use crate::{
    flags::{Credentials, values},
    runtime,
};

const TIMEOUT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAMESPACE/NAME", value_parser = values::object_id)]
    daemon_set: Id,

    #[command(flatten)]
    credentials: Credentials,
}

pub fn run(Args { daemon_set, credentials }: &Args) -> anyhow::Result<()> {
    let last = RefCell::new("the API server has not answered".to_owned());
    let progress = |state: String| {
        if last.replace(state.clone()) != state {
            eprintln!("{}", printable(&state.to_string()));
        }
    };
    runtime::block_on(async {
        let api = credentials.connect().await?;
        let nodes = timeout(TIMEOUT, api.await_rollout(daemon_set, progress)).await;
        let nodes = nodes.map_err(|_| anyhow!("after {TIMEOUT:?}, {}", last.borrow()))??;
        Ok(writeln!(io::stdout(), "{daemon_set} is ready on all {nodes} nodes")?)
    })
}
