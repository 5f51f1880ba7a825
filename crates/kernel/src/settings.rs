//! Settings of the kernel that enforcement depends on. They are only ever read.

use std::{fs, path::Path};

use nix::net::if_::if_nametoindex;

use crate::Error;

/// Without br_netfilter a bridge takes the netfilter flags and ignores them.
pub fn has_bridge_netfilter() -> bool {
    Path::new("/proc/sys/net/bridge/bridge-nf-call-iptables").exists()
}

/// Without conntrack, IPVS leaves no trace of a connection by which its answers could pass.
pub fn check_ipvs() -> Result<(), Error> {
    let untracked = fs::read("/proc/sys/net/ipv4/vs/conntrack").is_ok_and(|value| value.starts_with(b"0"));
    // The module alone means little, since k3s loads it anyway. kube-proxy makes this link.
    if untracked && if_nametoindex("kube-ipvs0").is_ok() { Err(Error::UntrackedIpvs) } else { Ok(()) }
}
