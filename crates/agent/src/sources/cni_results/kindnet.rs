//! The results of kubernetes-sigs/kindnet, which name no link on the node.

use std::path::PathBuf;

use itertools::Itertools;
use netlink::{Error, Links, Routes};
use policy::Sandbox;

/// Gives each result its veth, and leaves out those that have none. That is the link which the node routes the
/// addresses to, if kindnet has put the pod's name in its alias. The route alone may be that of a later pod.
pub fn with_links(results: Vec<(PathBuf, Sandbox)>) -> Result<Vec<(PathBuf, Sandbox)>, Error> {
    if results.is_empty() {
        return Ok(results);
    }
    let (routes, links) = (Routes::read()?, Links::open()?.list()?);
    let with_link = |(path, sandbox): (PathBuf, Sandbox)| {
        let mut toward = sandbox.addresses.iter().map(|address| Some(routes.toward(*address)?.1));
        let link = links.get(&toward.all_equal_value().ok()??)?;
        (link.alias == Some(format!("link-pod {}", sandbox.pod)))
            .then(|| (path, Sandbox { links: vec![link.name.clone()], ..sandbox }))
    };
    Ok(results.into_iter().filter_map(with_link).collect())
}
