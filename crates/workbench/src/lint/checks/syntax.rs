//! Lints of how a policy is written.

use std::collections::HashSet;

use ipnet::IpNet;
use policy::{Direction, Peer, PodSelector, Policy, Port, Tier, parse_cidr};

use crate::{
    citation::Citation,
    describe, dns,
    inventory::{
        EmptyPeers,
        PeerForm::{OnlyNamespaceSelector, OnlyPodSelector},
        Unquoted,
    },
    lint::{
        catalogue::Lint,
        linter::{Linter, Rule},
    },
};

/// DNS, the web, time and the API server, which pods are often allowed wherever they are.
const USUAL_EGRESS: [u16; 6] = [53, 80, 123, 443, 5353, 6443];
const USUAL_INGRESS: [u16; 2] = [80, 443];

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
                // Such pods are in the policy's namespace, and are not known to be in the other.
                let is_known = |pods: &PodSelector| linter.pods.matching(pods).next().is_some();
                let is_meant = is_known(local)
                    && matches!(wide, Peer::Pods(wide) if !is_known(&PodSelector { pods: local.pods.clone(), ..wide.clone() }));
                let (wide, local) = (describe::peer(wide), describe::pods(local));
                let message = format!("these are two peers: {wide}, and {local}");
                linter.report(Lint::SPLIT_PEER.note_if(is_meant), rule.source.peer(Some(index + 1)), message);
            }
        }
    }
}

/// Whether a rule has only ports that are open to everyone on purpose more often than not.
fn has_public_ports(linter: &Linter<'_>, Rule { compiled, entry, direction, .. }: &Rule<'_>) -> bool {
    let usual = direction.pick(&USUAL_EGRESS[..], &USUAL_INGRESS[..]);
    let is_usual = |port: &Port| matches!(port, Port::Numbers(_, range) if range.len() == 1 && usual.contains(range.start()));
    let is_published = || {
        let subjects = linter.matrix.sets[compiled.subject].iter();
        let mut published = subjects.flat_map(|class| linter.pods.published(*class));
        published.any(|each| entry.ports(Some(&each.member.instance.pod)).contains(Some(each.target)))
    };
    !entry.rule.ports.is_empty()
        && (entry.rule.ports.iter().all(is_usual) || *direction == Direction::Ingress && is_published())
}

fn empty_list<'a>(linter: &Linter<'a>, rule: &Rule<'_>) -> Option<&'a EmptyPeers> {
    let written = linter.written(rule.entry.policy).filter(|_| rule.entry.rule.peers.is_empty())?;
    written.empty_peers.get(&(rule.direction, rule.entry.index))
}

pub fn split_rule(linter: &mut Linter<'_>) {
    let (rules, mut taken) = (linter.rules(), None);
    for (index, (first, second)) in rules.iter().zip(rules.iter().skip(1)).enumerate() {
        let (wide, open) = if first.entry.rule.peers.is_empty() { (second, first) } else { (first, second) };
        let (peers, ports) = (&wide.entry.rule.peers, &open.entry.rule.ports);
        let is_split = first.entry.policy.tier == Tier::Namespace
            && (&first.entry.policy.id, first.direction) == (&second.entry.policy.id, second.direction)
            && !peers.is_empty()
            && !ports.is_empty()
            && wide.entry.rule.ports.is_empty()
            && open.entry.rule.peers.is_empty()
            && empty_list(linter, open).is_none();
        if !is_split || taken == Some(index) {
            continue;
        }
        // "All of this namespace, and these ports for everyone" is a usual policy.
        let is_own_namespace = peers.iter().zip(&wide.source.written.peers).any(|(peer, (form, _))| {
            *form == OnlyPodSelector
                && matches!(peer, Peer::Pods(pods) if pods.pods.requirements().is_empty())
        });
        let is_dns = |peer: &Peer| matches!(peer, Peer::Pods(pods) if dns::selects_dns(pods));
        let is_for_dns =
            |port: &Port| matches!(port, Port::Numbers(_, range) if *range == (dns::PORT..=dns::PORT));
        if is_own_namespace || ports.iter().all(is_for_dns) && !peers.iter().all(is_dns) {
            continue;
        }
        let is_chosen =
            |peer: &Peer| matches!(peer, Peer::Pods(pods) if !pods.pods.requirements().is_empty());
        let is_doubtful = has_public_ports(linter, open) && !peers.iter().all(is_chosen);
        let (peers, ports) = (describe::first_few(peers.iter().map(describe::peer)), describe::ports(ports));
        let way = first.direction.pick("to", "from");
        let message = format!("these are two rules: every port {way} {peers}, and {ports} {way} everyone");
        linter.report(Lint::SPLIT_RULE.note_if(is_doubtful), second.source.rule(), message);
        taken = Some(index + 1);
    }
}

/// `to: []` beside ports is a common way to write "anywhere". A null is what a template leaves.
pub fn empty_peers(linter: &mut Linter<'_>) {
    for rule in linter.rules() {
        let Some(EmptyPeers { field, is_null }) = empty_list(linter, &rule) else { continue };
        let ports = &rule.entry.rule.ports;
        let is_usual =
            rule.direction == Direction::Egress && !ports.is_empty() || has_public_ports(linter, &rule);
        let ports = if ports.is_empty() { "every port".into() } else { describe::ports(ports) };
        let (state, way) = (if *is_null { "null" } else { "empty" }, rule.direction.pick("to", "from"));
        let message = format!("the list is {state}, so it allows {ports} {way} everyone");
        let at = Citation::in_policy(rule.entry.policy, field);
        linter.report(Lint::EMPTY_PEERS.note_if(is_usual && !is_null), at, message);
    }
}

/// It is harmless where another policy closes ingress on purpose.
pub fn implied_ingress(linter: &mut Linter<'_>) {
    let matrix = linter.matrix;
    let lone_egress = |policy: &Policy| linter.written(policy)?.lone_egress.as_ref();
    let closes = |policy: &Policy| {
        policy.tier == Tier::Namespace
            && !policy.audited
            && policy.rules.ingress.is_some()
            && lone_egress(policy).is_none()
    };
    let policies = matrix.policies.iter().map(|compiled| compiled.policy).filter(|policy| closes(policy));
    let closed: HashSet<_> = policies.map(|policy| (&policy.id.namespace, &policy.subject.pods)).collect();
    let is_closed =
        |class: &usize| matrix.policies_of(*class, Direction::Ingress).any(|each| closes(each.policy));
    let found = Vec::from_iter(matrix.policies.iter().filter_map(|compiled| {
        let (policy, subjects) = (compiled.policy, &matrix.sets[compiled.subject]);
        let field = lone_egress(policy)?;
        let is_harmless = [&policy.subject.pods, &Default::default()]
            .into_iter()
            .any(|pods| closed.contains(&(&policy.id.namespace, pods)))
            || !subjects.is_empty() && subjects.iter().all(is_closed);
        (!is_harmless).then_some((policy, field))
    }));
    for (policy, field) in found {
        let egress = if policy.rules.egress.is_some() { "too" } else { "and not for egress" };
        let pods = describe::pods(&policy.subject);
        let message =
            format!("without spec.policyTypes it isolates {pods} for ingress {egress}, and admits nothing");
        linter.report(Lint::IMPLIED_INGRESS, Citation::in_policy(policy, field), message);
    }
}

pub fn unquoted_value(linter: &mut Linter<'_>) {
    for (object, written) in &linter.inventory.details.objects {
        for Unquoted { field, text, is_boolean } in &written.unquoted {
            let read = if *is_boolean { "boolean" } else { "number" };
            let message = format!("kubectl reads {text} as a {read}, so the {} is refused", object.kind);
            linter.report(Lint::UNQUOTED_VALUE, Citation::of(object, field), message);
        }
    }
}
