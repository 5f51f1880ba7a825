//! Checks of the kernel and the node's links.

use std::net::IpAddr;

use compiler::{DenyAction, Settings};
use ipnet::IpNet;
use itertools::Itertools;
use netlink::{Bridges, Error, Lock, Nftables, Routes};

use super::check::Check;
use crate::flags::AgentFlags;

pub fn kernel(nftables: Result<&mut Nftables, &mut Error>, settings: &Settings) -> [Check; 2] {
    let remedy = |error: &Error| error.remedy().unwrap_or("look for the cause in the node's `dmesg`");
    let failed = |error: &Error| Check::fail("kernel", error, remedy(error));
    if let Err(error) = netlink::check_kernel_version() {
        return [Check::skipped("capabilities", "it needs a later kernel"), failed(&error)];
    }
    let nftables = match nftables {
        Ok(nftables) => nftables,
        Err(error @ Error::Permission) => {
            let remedy = "run as root with NET_ADMIN, in the node's network namespace (hostNetwork: true)";
            return [
                Check::fail("capabilities", error, remedy),
                Check::skipped("kernel", "it needs NET_ADMIN"),
            ];
        }
        Err(error) => {
            return [Check::skipped("capabilities", "it needs nftables"), failed(error)];
        }
    };
    // The lock is let go at once. A running agent holds it, which shows just as much.
    let usable = nftables
        .check_modules(settings.deny_action == DenyAction::Reject, settings.flow_rate > 0)
        .and_then(|()| Lock::try_acquire(nftables));
    let kernel = match usable.map(|_| nftables.check_bridge_modules()) {
        Ok(Ok(())) => Check::ok("kernel", "nftables, its bridge family, conntrack, fib and NFLOG work"),
        Ok(Err(error)) => {
            Check::warn("kernel", format!("{error}, which pods on a bridge need"), remedy(&error))
        }
        Err(error) => failed(&error),
    };
    [Check::ok("capabilities", "NET_ADMIN is granted"), kernel]
}

pub fn bridge(routes: &Routes, ranges: Option<&[IpNet]>) -> Result<Check, Error> {
    const ID: &str = "bridge-netfilter";
    const REMEDY: &str = "run `modprobe br_netfilter`, and add it to /etc/modules-load.d";
    if netlink::has_bridge_netfilter() {
        return Ok(Check::ok(ID, "br_netfilter is loaded, and the agent sets the pod bridge's own flags"));
    }
    let interfaces = routes.interfaces_within(ranges.unwrap_or_default());
    Ok(match Bridges::open()?.first_among(&interfaces)? {
        Some(name) => Check::fail(ID, Error::NoBridgeNetfilter(name), REMEDY),
        None if interfaces.is_empty() => {
            Check::warn(ID, "br_netfilter is not loaded, and pods on a bridge will need it", REMEDY)
        }
        None => Check::ok(ID, "the pods are routed, so br_netfilter is not needed"),
    })
}

pub fn ipvs() -> Check {
    match netlink::check_ipvs() {
        Ok(()) => Check::ok("ipvs", "IPVS is not in use, or tracks its connections"),
        Err(error) => {
            Check::fail("ipvs", error, "run `sysctl net.ipv4.vs.conntrack=1`, and add it to /etc/sysctl.d")
        }
    }
}

pub fn pod_ranges(
    routes: &Routes,
    ranges: Option<&[IpNet]>,
    addresses: &[IpAddr],
    settings: &Settings,
) -> Check {
    const ID: &str = "pod-ranges";
    let Some(ranges) = ranges else { return Check::skipped(ID, "it needs the Node, or --pod-cidrs") };
    let interfaces = routes.interfaces_within(ranges);
    let listed = ranges.iter().join(", ");
    let is_trusted = |range: &IpNet| {
        settings
            .trusted_sources
            .ranges()
            .iter()
            .any(|&(first, last)| first <= range.broadcast() && range.network() <= last)
    };
    if let Err(error) = routes.check_namespace(ranges, addresses) {
        Check::fail(ID, error, "set hostNetwork: true")
    } else if ranges.iter().any(is_trusted) {
        Check::warn(
            ID,
            format!("--trusted-cidrs overlaps {listed}, so those pods pass every ingress policy"),
            "carve the cluster's pod range out with `!`",
        )
    } else if ranges.is_empty() {
        let message =
            "the Node has no podCIDRs, so a pod interface is found only once a pod on it shows its address";
        Check::warn(ID, message, "give this node's ranges with --pod-cidrs")
    } else if !interfaces.is_disjoint(&routes.uplinks(&[])) {
        let message = format!("an interface with a default route leads into {listed}");
        Check::warn(
            ID,
            message,
            "narrow --pod-cidrs to this node's pods, so that it leaves out the uplink's network",
        )
    } else {
        Check::ok(ID, format!("{listed}; pod interfaces now: {}", interfaces.len()))
    }
}

pub fn ports(flags: &AgentFlags) -> Check {
    let range = &flags.enforcement.service_node_port_range;
    let ports = [("--health-port", flags.http.health_port), ("--metrics-port", flags.http.metrics_port)];
    let inside = ports.into_iter().filter(|(_, port)| *port != 0 && range.contains(port));
    let inside = inside.map(|(flag, port)| format!("{flag} {port}")).join(" and ");
    if inside.is_empty() {
        return Check::ok("ports", "the agent's ports are outside the node-port range");
    }
    let (first, last) = (range.start(), range.end());
    let message = format!("a Service could take {inside}: the node-port range is {first}-{last}");
    Check::warn("ports", message, "choose ports outside that range")
}
