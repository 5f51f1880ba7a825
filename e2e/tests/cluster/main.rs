//! The tests of the image and the manifests on real kubelets. `e2e/cluster/run.sh` starts the cluster,
//! and runs this program in the checkout's root and the control plane's namespaces.
//!
//! Each test names the installation that it needs, and so can run alone. They run in the order of their
//! names, and an installation stays until a test needs another. What a test prints is its figures.

#[macro_use]
mod support;

mod agent_downtime;
mod chart;
mod cni_results;
mod domains;
mod explain;
mod image;
mod install;
mod kube_proxy;
mod kubectl_exec;
mod kubectl_plugin;
mod kubelet;
mod lock_down;
mod metrics;
mod monitoring;
mod new_pods;
mod node_addresses;
mod node_files;
mod removal;
mod revocation;
mod sandboxes;
mod unprotected;
mod workloads;
mod workstation;
