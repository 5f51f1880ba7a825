//! One test binary, so that all the tests share two API servers.

mod agent;
mod api_faults;
mod chaos;
mod cluster_policies;
mod commands;
mod crd;
mod doctor;
mod files;
mod kube_router;
mod large;
mod meaning;
mod neighbours;
mod netlink;
mod new_pods;
mod node;
mod node_object;
mod packets;
mod protobuf;
mod race;
mod random;
mod repair;
mod revocation;
mod scenarios;
mod support;
mod upgrade;
