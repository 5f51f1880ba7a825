//! Closes a node's pods before any agent runs.

use compiler::{Settings, TABLE};
use ipnet::IpNet;
use netlink::{Error, Nftables};

use crate::topology;

/// There must be no inet table yet. With `lapses` the pods are open again after [`compiler::LEASE_TIME`].
pub fn close(
    nftables: &mut Nftables,
    pod_ranges: Vec<IpNet>,
    pod_bridges: &[String],
    lapses: bool,
) -> Result<(), Error> {
    let topology = topology::at_boot(&pod_ranges, pod_bridges)?;
    let compiler = compiler::close(Settings { pod_ranges, ..Settings::default() }, topology);
    for (table, desired) in [(TABLE, Some(compiler.desired)), (TABLE.in_bridge(), compiler.bridge)] {
        let Some(mut desired) = desired else { continue };
        let left = nftables.exists(table)?.then_some(nft::Op::DeleteTable);
        let mut ops = Vec::from_iter(
            left.into_iter().chain(desired.plan_from(None).into_iter().flat_map(|commit| commit.ops)),
        );
        ops.extend(compiler::lapse(table.family, desired.table()).into_iter().flatten().filter(|_| lapses));
        nftables.commit(table, &ops)?;
    }
    Ok(())
}
