//! Lints of how a policy is written.

use ipnet::IpNet;
use policy::{Peer, parse_cidr};

use crate::{
    citation::Citation,
    describe,
    inventory::PeerForm::{OnlyNamespaceSelector, OnlyPodSelector},
    lint::{catalogue::Lint, linter::Linter},
};

pub fn ignored_rules(linter: &mut Linter<'_>) {
    for (id, source) in &linter.inventory.sources {
        for (direction, field) in &source.ignored {
            let at = Citation::in_policy(&linter.inventory.cluster.policies[id], field);
            let message = format!(
                "these rules do nothing and {direction} is not isolated, since spec.policyTypes leaves it out"
            );
            linter.report(Lint::IGNORED_RULES, at, message);
        }
    }
}

pub fn old_cidr(linter: &mut Linter<'_>) {
    for (id, source) in &linter.inventory.sources {
        for (text, field) in &source.cidrs {
            let Ok(meant) = parse_cidr(text) else { continue };
            let mut groups = text.split(['.', '/']).skip(usize::from(text.contains(':')));
            let has_leading_zero = groups.any(|group| group.len() > 1 && group.starts_with('0'));
            if has_leading_zero || text.parse::<IpNet>() != Ok(meant) {
                let at = Citation::in_policy(&linter.inventory.cluster.policies[id], field);
                linter.report(Lint::OLD_CIDR, at, format!("{text} is read as {meant}"));
            }
        }
    }
}

/// A bare `podSelector: {}` beside a namespace is the usual way to say "this namespace and that one".
pub fn split_peer(linter: &mut Linter<'_>) {
    for rule in linter.rules() {
        let forms = rule.source.written.peers.iter().map(|(form, _)| *form);
        for (index, pair) in Vec::from_iter(forms.zip(&*rule.entry.rule.peers)).windows(2).enumerate() {
            if let [(OnlyNamespaceSelector, wide), (OnlyPodSelector, Peer::Pods(local))]
            | [(OnlyPodSelector, Peer::Pods(local)), (OnlyNamespaceSelector, wide)] = pair
                && !local.pods.requirements().is_empty()
            {
                let (wide, local) = (describe::peer(wide), describe::pods(local));
                let message = format!("these are two peers: {wide}, and {local}");
                linter.report(Lint::SPLIT_PEER, rule.source.peer(Some(index + 1)), message);
            }
        }
    }
}
