//! Drafts the smallest policies that allow some connections.
//!
//! A NetworkPolicy isolates what it selects. So where a pod is isolated already, a draft's selector includes
//! that of a policy which does so, and then cannot isolate a pod that was open.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use policy::{
    Action, Block, Decision, Direction, Id, Labels, Name, Origin, Peer, PerDirection, PodSelector, Policy,
    Requirement, ResolvedFlow, Selector, Tier,
};
use sha2::{Digest, Sha256};

use super::{
    labels,
    manifest::manifest,
    precedence::{LAST_ADMIN, admin_pass, overruled},
    rules::{MOST_ITEMS, domain_peer, rules},
};
use crate::{
    describe,
    endpoints::{Endpoint, Member},
    implication::implies,
    inventory::{Inventory, ObjectRef},
    ports::FlowPort,
};

pub(crate) struct Drafter<'a> {
    inventory: &'a Inventory,
    drafts: BTreeMap<Key, Draft>,
    selectors: HashMap<(&'a ObjectRef, &'a Labels), PodSelector>,
    /// The namespaces with a policy that is audited until they have the label. Audited drafts there wait for it too.
    locked_down: BTreeSet<&'a Name>,
    notes: BTreeSet<String>,
    /// Something that was asked for cannot be allowed.
    pub is_incomplete: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    subject: PodSelector,
    direction: Direction,
    tier: Tier,
    audited: bool,
    audited_with: Option<Name>,
}

struct Draft {
    /// The workload that it is named for.
    owner: Id,
    /// A policy of the same priority that it must come before.
    before: Option<Name>,
    /// By their description.
    peers: BTreeMap<String, (Peer, BTreeSet<FlowPort>)>,
}

impl<'a> Drafter<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let (drafts, selectors, notes) = Default::default();
        let audited = inventory.cluster.policies.values().filter(|policy| policy.audited);
        let locked_down = audited.filter_map(|policy| policy.audited_with.as_ref()).collect();
        Self { inventory, drafts, selectors, locked_down, notes, is_incomplete: false }
    }

    /// Has one end allow a connection, even where that isolates an open pod. `decision` is its verdict so
    /// far. It returns whether the drafts have grown.
    pub fn allow(
        &mut self,
        direction: Direction,
        [from, to]: [&Endpoint<'a>; 2],
        flow: &ResolvedFlow<'_>,
        decision: &Decision,
        audited: bool,
    ) -> bool {
        let (subject, other) = if direction == Direction::Egress { (from, to) } else { (to, from) };
        let Some(member) = subject.member.filter(|member| !member.instance.host_network) else {
            return false;
        };
        let (policies, mut selector, mut before) =
            (&self.inventory.cluster.policies, self.selector(member), None);
        let pod = other.member.filter(|member| !member.instance.host_network);
        let domain = other.flow_end.names.first().filter(|_| pod.is_none()).and_then(domain_peer);
        let tier = match decision {
            Decision::Denied(origin) => self.outrank(origin, Action::Deny, &mut before),
            // No NetworkPolicy can have a name, and of the other tiers only Admin comes before one that isolates.
            _ if domain.is_some() => {
                if decision.passes() {
                    self.notes.insert(format!(
                        "nothing isolates the egress of {subject} yet, and a rule for domain names does not"
                    ));
                }
                match admin_pass(&self.inventory.cluster, flow, audited) {
                    Some(pass) => self.outrank(&pass, Action::Pass, &mut before),
                    None => LAST_ADMIN,
                }
            }
            Decision::Isolated(isolating) => {
                let widest = isolating.iter().filter_map(|id| policies.get(id)).map(|policy| {
                    let required = policy.subject.pods.requirements().iter();
                    let more = required.filter(|more| !is_implied(more, &selector.pods));
                    selector.pods.requirements().iter().chain(more).cloned().collect::<Selector>()
                });
                if let Some(pods) = widest.min_by_key(|pods| pods.requirements().len()) {
                    selector.pods = pods;
                }
                Tier::Namespace
            }
            _ => {
                self.notes.insert(format!("nothing isolates the {direction} of {subject} yet: with its policy, only what is listed there passes"));
                Tier::Namespace
            }
        };
        let peer = match (pod, other.address()) {
            _ if let Some(domain) = domain => {
                if let denials @ [_, ..] = &overruled(&self.inventory.cluster, flow, tier, audited)[..] {
                    let denials = describe::first_few(denials);
                    self.notes.insert(format!("the draft also comes before the Deny of {denials}, so a name can lead there: to prevent that, put the names in a rule after it"));
                }
                domain
            }
            (Some(member), _) => Peer::Pods(self.selector(member)),
            (None, Some(address)) if tier == Tier::Namespace || direction == Direction::Egress => {
                Peer::Block(Block { cidr: address.into(), except: Vec::new() })
            }
            _ => {
                self.notes.insert(format!(
                    "no policy that could be added can name {other} for the {direction} of {subject}"
                ));
                self.is_incomplete = true;
                return false;
            }
        };
        if flow.port.is_none() {
            self.notes.insert("a rule cannot name ICMP, so the one that allows it opens every port".into());
        }
        // A ReplicaSet goes by the name of its Deployment.
        let Member { workload, .. } = member;
        let owner = Id::new(&workload.id.namespace, workload.deployment().unwrap_or(&workload.id.name));
        // Without the label it must not be left as the one policy that isolates the pod.
        let follows_label = |id: &Id| {
            self.inventory.cluster.policies.get(id).is_none_or(|policy| policy.audited_with.is_some())
        };
        let waits = match decision {
            _ if audited => self.locked_down.contains(&owner.namespace),
            Decision::Isolated(ids) => {
                ids.iter().any(|id| self.inventory.cluster.policies.contains_key(id))
                    && ids.iter().all(follows_label)
            }
            _ => false,
        };
        let audited_with = waits.then(|| owner.namespace.clone());
        let draft = self.drafts.entry(Key { subject: selector, direction, tier, audited, audited_with });
        let draft = draft.or_insert(Draft { owner, before: None, peers: BTreeMap::new() });
        draft.before = draft.before.take().into_iter().chain(before).min();
        draft.peers.entry(describe::peer(&peer)).or_insert((peer, BTreeSet::new())).1.insert(flow.port)
    }

    /// The tier and priority that come just before a rule's. At priority 0, `before` gets the name to precede.
    fn outrank(&mut self, origin: &Origin, action: Action, before: &mut Option<Name>) -> Tier {
        let policy = &self.inventory.cluster.policies[&origin.policy];
        self.notes.insert(format!("a ClusterNetworkPolicy is drafted to outrank the {action:?} of {origin}: ask whoever owns that first"));
        *before = matches!(policy.tier, Tier::Admin(0) | Tier::Baseline(0)).then(|| policy.id.name.clone());
        match policy.tier {
            Tier::Admin(priority) => Tier::Admin(priority.saturating_sub(1)),
            Tier::Baseline(priority) => Tier::Baseline(priority.saturating_sub(1)),
            Tier::Namespace => Tier::Namespace,
        }
    }

    fn selector(&mut self, Member { workload, instance, .. }: Member<'a>) -> PodSelector {
        let choose = || labels::selector(self.inventory, workload, &instance.pod.labels, &mut self.notes);
        self.selectors.entry((&workload.id, &instance.pod.labels)).or_insert_with(choose).clone()
    }

    /// Each is named for its content, and none for a policy that exists. So to apply one never takes a rule away.
    pub fn policies(&mut self) -> Vec<Policy> {
        let mut policies = BTreeMap::new();
        for (Key { subject, direction, tier, audited, audited_with }, draft) in &self.drafts {
            let owner =
                draft.owner.name.replace(|c: char| !c.is_ascii_lowercase() && !c.is_ascii_digit(), "-");
            let (namespace, stem) = match tier {
                Tier::Namespace => (draft.owner.namespace.clone(), format!("allow-{owner:.180}-{direction}")),
                _ => (Name::new(), format!("allow-{}-{owner:.160}-{direction}", draft.owner.namespace)),
            };
            // At priority 0 the name decides.
            let is_early = |stem: &String| {
                draft.before.as_deref().is_none_or(|before| **stem < *before && !before.starts_with(stem))
            };
            let Some(stem) =
                ["", "0-", "0-0-"].into_iter().map(|prefix| format!("{prefix}{stem}")).find(is_early)
            else {
                let before = describe::list(&draft.before);
                self.notes.insert(format!("no policy can come before {before}: add an Accept rule to it"));
                self.is_incomplete = true;
                continue;
            };
            let most = if *tier == Tier::Namespace { usize::MAX } else { MOST_ITEMS };
            for rules in rules(draft.peers.values(), most).chunks(most) {
                let rules = PerDirection::from_fn(|each| (each == *direction).then(|| rules.to_vec()));
                let audited_with = audited_with.clone();
                let (tier, subject, audited) = (*tier, subject.clone(), *audited);
                let policy = Policy {
                    id: Id::new(&namespace, &stem),
                    tier,
                    subject,
                    rules,
                    fault: None,
                    audited,
                    audited_with,
                };
                let stem = format!("{stem}-{}", digest(&policy));
                let names =
                    (1..).map(|count| if count == 1 { stem.clone() } else { format!("{stem}-{count}") });
                let is_free = |id: &Id| !self.inventory.cluster.policies.contains_key(id);
                let Some(id) = names.map(|name| Id::new(&namespace, name)).find(is_free) else { continue };
                policies.insert(id.clone(), Policy { id, ..policy });
            }
        }
        policies.into_values().collect()
    }

    pub fn note(&mut self, note: String) {
        self.notes.insert(note);
    }

    pub fn notes(self) -> Vec<String> {
        Vec::from_iter(self.notes)
    }
}

fn digest(policy: &Policy) -> String {
    Sha256::digest(manifest(policy, "").to_string())[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn is_implied(requirement: &Requirement, exact: &Selector) -> bool {
    exact.requirements().iter().any(|known| implies(known, requirement))
}
