//! The tests that need a kernel with SCTP sockets, IPVS and flowtables. `e2e/vm/run.sh` boots one.

mod connection;
mod flowtables;
mod ipvs;
mod sctp;
#[expect(dead_code, reason = "the other test target uses the rest")]
#[path = "../e2e/support.rs"]
mod support;
