//! The main loop, with neither a kernel nor an API server.

mod audit;
mod driver;
mod panics;
mod queue;
mod remote_pods;
mod turns;
