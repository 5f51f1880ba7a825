//! The agent's lock, which is a binding of its NFLOG group.

use std::fs;

use netlink::{Lock, Nftables};
use podfence_e2e::{Bed, ROUTED, eventually};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::support::*;

#[test]
fn a_start_that_fails_after_taking_the_lock_gives_it_back() {
    let mut bed = Bed::without_agents();
    let (node, pod, outside) = (bed.node(ROUTED).netns, bed.pod("a/pod", ROUTED), bed.outside.clone());
    let acquire = || node.enter(|| Ok(Lock::try_acquire(&Nftables::open().unwrap()).unwrap())).unwrap();
    let held = acquire().unwrap();
    bed.start_agent(ROUTED);
    let agent = bed.agent(ROUTED);
    agent.process.await_log("another agent holds the lock");
    // From then on its connections stay as they are.
    eventually(|| match &agent.status()["awaiting"].as_array().unwrap()[..] {
        all if all
            .iter()
            .any(|each| each.to_string().contains("list") || each.to_string().contains("watch")) =>
        {
            Err(format!("{all:?}"))
        }
        _ => Ok(()),
    });

    // Room for the nftables socket and the lock, and not for all that follows.
    let id = agent.process.id();
    let is_free = |number: &u64| fs::symlink_metadata(format!("/proc/{id}/fd/{number}")).is_err();
    let limit = |current| {
        let limits = Rlimit { current, ..getrlimit(Resource::Nofile) };
        prlimit(Pid::from_raw(id.cast_signed()), Resource::Nofile, limits).unwrap();
    };
    limit((0..1024).filter(is_free).nth(3));
    drop(held);
    agent.process.await_log("Too many open files");
    drop(eventually(|| acquire().ok_or("the agent keeps the lock")));

    limit(getrlimit(Resource::Nofile).current);
    agent.await_ready();
    assert!(acquire().is_none());
    bed.enforce(&[deny_all("a")], &[], &probes(&[(&outside, &pod, WEB)]));
}
