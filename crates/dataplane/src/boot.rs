//! Closes a node's pods before any agent runs.

use compiler::TABLE;
use engine::PodRanges;
use netlink::{Error, Nftables};

use crate::topology;

/// There must be no inet table yet. With `lapses` the pods are open again after [`compiler::LEASE_TIME`].
pub fn close(
    nftables: &mut Nftables,
    pod_ranges: PodRanges,
    pod_bridges: &[String],
    lapses: bool,
) -> Result<(), Error> {
    let topology = topology::at_boot(&pod_ranges.ranges, pod_bridges)?;
    let compiler = compiler::close(pod_ranges, topology);
    // The inet table comes last, since it is the sign that this is done.
    for (table, desired) in [(TABLE.in_bridge(), compiler.bridge), (TABLE, Some(compiler.desired))] {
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
