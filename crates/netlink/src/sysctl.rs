//! Settings of the kernel that enforcement depends on. They are only ever read.

use std::{collections::HashSet, fs, io, path::Path};

use nix::net::if_::if_nameindex;

use crate::Error;

/// Without br_netfilter a bridge takes the netfilter flags and ignores them.
pub fn has_bridge_netfilter() -> bool {
    Path::new("/proc/sys/net/bridge/bridge-nf-call-iptables").exists()
}

/// Without conntrack, IPVS leaves no trace of a connection by which its answers could pass.
pub fn check_ipvs() -> Result<(), Error> {
    let untracked = fs::read("/proc/sys/net/ipv4/vs/conntrack").is_ok_and(|value| value.starts_with(b"0"));
    // The module alone means little, since k3s loads it anyway. kube-proxy makes this link.
    if untracked && link_names()?.contains("kube-ipvs0") { Err(Error::UntrackedIpvs) } else { Ok(()) }
}

/// Asking for one link by name would make the kernel try to load a module if it is missing.
pub fn link_names() -> io::Result<HashSet<String>> {
    Ok(if_nameindex()?.iter().map(|link| link.name().to_string_lossy().into()).collect())
}
