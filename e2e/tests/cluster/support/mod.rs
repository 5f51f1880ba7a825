//! What the tests share.

#[macro_use]
pub mod command;
pub mod cluster;
pub mod datagrams;
pub mod dns;
pub mod nodes;
pub mod objects;
pub mod probes;
pub mod prometheus;

use std::{env, fmt::Debug, path::PathBuf};

use podfence_e2e::within;

/// The folder of the cluster's credentials and other files. Every command and request asks for it
/// first, so that none can reach another cluster or the machine's own network.
pub fn state_dir() -> PathBuf {
    env::var_os("E2E_CLUSTER").expect("there is no cluster: e2e/cluster/run.sh starts one").into()
}

#[track_caller]
pub fn await_eq<T: PartialEq<U> + Debug, U: Debug>(seconds: u64, mut actual: impl FnMut() -> T, expected: U) {
    within(seconds, || match actual() {
        actual if actual == expected => Ok(()),
        actual => Err(format!("expected {expected:?}, got {actual:?}")),
    });
}

/// Runs a function when it is dropped, which undoes a change even if the test fails.
pub struct Defer<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Defer<F> {
    fn drop(&mut self) {
        self.0();
    }
}
