//! One test binary, so that all the tests share one API server.

mod agent;
mod commands;
mod doctor;
mod files;
mod kube_router;
mod meaning;
mod neighbours;
mod netlink;
mod node;
mod node_object;
mod packets;
mod random;
mod scenarios;
mod support;
