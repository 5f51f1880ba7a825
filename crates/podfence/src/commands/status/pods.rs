//! A node's status, with only the pods that a filter chooses.

use std::io::{self, Write};

use agent::control::status::Status;

use crate::flags::PodFilter;

pub(super) fn narrow(mut status: Status, filter: &PodFilter) -> Status {
    status.pods.retain(|pod| filter.matches(Some(&pod.namespace), Some(&pod.name)));
    status
}

pub(super) fn write(out: &mut impl Write, status: &Status, filter: &PodFilter) -> io::Result<()> {
    if !(status.pods.is_empty() && filter.narrows()) {
        return write!(out, "{status}");
    }
    // The usual text would say that the node has no pod at all.
    writeln!(out, "{}", status.heading())?;
    status.remarks().try_for_each(|line| writeln!(out, "  {line}"))?;
    writeln!(out, "\nNo pod of this node's pod network matches.")
}
