//! One test binary, so that all the tests share one API server.

mod agent;
mod commands;
mod files;
mod meaning;
mod neighbours;
mod netlink;
mod node;
mod packets;
mod random;
mod scenarios;
mod support;
