//! Where the loop's inputs come from. The watches of the API server are in `k8s`, and that of files in `loader`.

pub mod cni_results;
pub(crate) mod sink;
