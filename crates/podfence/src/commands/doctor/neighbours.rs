//! Checks for other programs' rules that also decide pod traffic.

use std::collections::BTreeSet;

use netlink::OtherChain;

use super::check::Check;

/// kube-router's service proxy has `KUBE-ROUTER-SERVICES`, which is no policy rule.
const KUBE_ROUTER_CHAINS: [&str; 5] =
    ["KUBE-ROUTER-INPUT", "KUBE-ROUTER-FORWARD", "KUBE-ROUTER-OUTPUT", "KUBE-POD-FW-", "KUBE-NWPLCY-"];

pub fn check(chains: Result<&[OtherChain], &String>) -> [Check; 3] {
    let check = |id, finding: &str, remedy, is_suspect: fn(&OtherChain) -> bool| {
        let chains = match chains {
            Ok(chains) => chains,
            Err(cause) => return Check::skipped(id, cause),
        };
        let tables: BTreeSet<_> =
            chains.iter().filter(|chain| is_suspect(chain)).map(|chain| &*chain.table).collect();
        if tables.is_empty() {
            return Check::ok(id, format!("no table has {finding}"));
        }
        Check::warn(id, format!("found {finding} in: {}", Vec::from_iter(tables).join(", ")), remedy)
    };
    [
        check(
            "kube-router",
            "kube-router's policy rules",
            "while kube-router runs, leave them: a packet must pass both. Once it is off they are a frozen snapshot, and docs/migration.md shows how to remove them",
            |chain| KUBE_ROUTER_CHAINS.iter().any(|prefix| chain.name.starts_with(prefix)),
        ),
        check(
            "kindnet",
            "kindnet's own enforcement",
            "a denial may be kindnet's and not podfence's: use a kindnet without it, as docs/install-kind.md shows",
            |chain| chain.table.ends_with(" kindnet-network-policies"),
        ),
        check(
            "default-drop",
            "a forward chain that drops by default",
            "podfence cannot override another table's drop: accept the pod ranges there, as docs/migration.md shows",
            // firewalld's chains accept by policy, and end in a rule that rejects.
            |chain| chain.drops_forwarded || chain.table == "inet firewalld",
        ),
    ]
}
