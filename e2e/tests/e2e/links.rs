//! What other programs do to the node's links and routes.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use netlink::Routes;
use netns::{BRIDGE, Netns};
use podfence_e2e::{Agent, BRIDGED, Bed, Relay, eventually, ip, podfence, tool};

use crate::support::*;

/// Runs `ip` with arguments that need not be text.
#[track_caller]
fn ip_bytes(netns: &Netns, args: &[u8]) {
    let args = args.split(|byte| *byte == b' ').map(OsStr::from_bytes);
    let output = netns.command(tool("ip")).args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[track_caller]
fn expect_repair(netns: &Netns) {
    netns.set_bridge_netfilter(BRIDGE, false).unwrap();
    eventually(|| {
        let shown = netns.command(tool("ip")).args(["-d", "link", "show", BRIDGE]).output().unwrap();
        let shown = String::from_utf8_lossy(&shown.stdout);
        shown
            .contains("nf_call_iptables 1 nf_call_ip6tables 1")
            .then_some(())
            .ok_or("the flags are still off")
    });
}

#[test]
fn names_and_aliases_that_are_not_text_have_no_effect() {
    let mut bed = Bed::start();
    let (node, server, client) =
        (bed.node(BRIDGED).netns, bed.pod("a/server", BRIDGED), bed.pod("b/client", BRIDGED));
    let denied = probes(&[(&client, &server, WEB)]);
    for args in [
        &b"link set cni0 alias caf\xe9"[..],
        b"link property add dev cni0 altname \xff\xfe",
        b"link set veth2 alias \xff",
        b"link add odd\xff up type bridge",
        b"address add 172.30.0.1/24 dev odd\xff label odd\xff:\xfe",
    ] {
        ip_bytes(&node, args);
    }
    // With nearly all the names that the kernel allows, the bridge's message is over 64 KiB.
    let names = bed.folder.path().join("names");
    let add = |number| format!("link property add dev {BRIDGE} altname n{number:0126}\n");
    fs::write(&names, String::from_iter((0..490).map(add))).unwrap();
    ip(&node, &format!("-batch {}", names.display()));

    bed.enforce(&[deny_all("a")], &[], &denied);
    expect_repair(&node);
    bed.expect(&[], &denied);
    bed.restart_with(bed.settings.clone());
    bed.delete(&deny_all("a"));
    bed.expect(&denied, &[]);

    ip_bytes(&node, b"link set cni0 down");
    ip_bytes(&node, b"link set cni0 name cni\xff");
    ip_bytes(&node, b"link set cni\xff type bridge nf_call_iptables 0 nf_call_ip6tables 0");
    ip_bytes(&node, b"link set cni\xff up");
    bed.await_verdicts(&denied, &[]);
    bed.control.api.apply(&deny_all("a"));
    bed.await_verdicts(&[], &denied);
}

#[test]
fn a_route_is_read_whatever_else_it_carries() {
    let (netns, other) = (Netns::new().unwrap(), Netns::new().unwrap());
    ["one", "two"].into_iter().for_each(|name| netns.add_veth(name, &other, name).unwrap());
    for args in [
        "route add 10.1.0.0/24 dev one congctl reno mtu lock 1400 realm 7",
        "route add 10.2.0.0/24 encap ip id 1 dst 10.9.9.9 dev two",
        "route add 10.3.0.0/24 via inet6 fe80::1 dev one",
        "route add default nexthop via 10.1.0.9 dev one nexthop via 10.8.0.9 dev two onlink",
        "route add fd00:1::/64 dev two pref high expires 600",
    ] {
        ip(&netns, args);
    }
    let routes = netns.enter(|| Ok(Routes::read())).unwrap().unwrap();
    let [one, two] = ["one", "two"].map(|name| netns.index(name).unwrap());
    let toward = ["10.1.0.5", "10.2.0.5", "10.3.0.5", "fd00:1::5"]
        .map(|address| routes.toward(fixtures::parse(address)).map(|(_, interface)| interface));
    assert_eq!(toward, [Some(one), Some(two), None, Some(two)]);
    assert_eq!(routes.uplinks(&[]), [one, two].into());
}

#[test]
fn the_bridges_flags_are_repaired_while_the_api_server_is_away() {
    let mut bed = Bed::start();
    let (node, server, client) =
        (bed.node(BRIDGED).netns, bed.pod("a/server", BRIDGED), bed.pod("b/client", BRIDGED));
    let denied = probes(&[(&client, &server, WEB)]);
    bed.enforce(&[deny_all("a")], &[], &denied);

    let relay = Relay::start(&bed.control);
    relay.allow(0);
    bed.extra_flags = vec![relay.flag()];
    bed.start_agent(BRIDGED);
    // The second time, the agent has been through its start.
    (0..2).for_each(|_| expect_repair(&node));
    bed.agent(BRIDGED).await_unready("Pod");
    bed.expect(&[], &denied);
}

#[test]
fn the_loss_of_br_netfilter_makes_a_running_agent_unready() {
    let mut bed = Bed::without_agents();
    let (node, _pod) = (bed.node(BRIDGED).netns, bed.pod("a/pod", BRIDGED));
    bed.extra_flags = vec!["--read-back-period=3600".into()];
    let mut command = node.command(tool("unshare"));
    let agent = Agent::spawn(
        &node,
        command.arg("--mount").arg(podfence()).arg("agent").args(bed.agent_args(BRIDGED)),
    );
    agent.await_ready();
    let beside_agent = |args: &[&str]| {
        let target = format!("--target={}", agent.process.id());
        let mut command = node.command(tool("nsenter"));
        assert!(
            command
                .args(["--mount", &target])
                .args(args)
                .arg("/proc/sys/net/bridge")
                .status()
                .unwrap()
                .success()
        );
    };
    // The first time, the new links' own events may have it checked.
    for _ in 0..4 {
        beside_agent(&["mount", "-t", "tmpfs", "none"]);
        agent.await_unready("br_netfilter module is not loaded");
        beside_agent(&["umount"]);
        agent.await_ready();
    }
}
