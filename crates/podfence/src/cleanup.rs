//! `podfence cleanup`

use std::io::{self, Write};

use anyhow::Context;
use compiler::TABLE;
use kernel::{Lock, Nftables};
use nft::Op;

pub fn run() -> anyhow::Result<()> {
    let mut nftables = Nftables::open(TABLE)?;
    let _lock = Lock::try_acquire(&nftables)?.context("an agent is running on this node: stop it first")?;
    // Adding it first makes the deletion succeed whether or not it was there.
    nftables.commit(&[Op::AddTable])?;
    nftables.commit(&[Op::DeleteTable])?;
    Ok(writeln!(io::stdout(), "table inet {TABLE} is gone")?)
}
