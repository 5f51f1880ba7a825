//! The local pods whose lookups count, and the servers that are trusted to answer them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    net::IpAddr,
    sync::Arc,
};

use policy::{Action, DomainPattern, Id, PodSelector, Policy, Uid};

use crate::{Group, members::Peers};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dns {
    /// The pods that a domain rule selects, even if nothing denies them yet. So a Deny can follow the rule with no
    /// connection lost.
    pub clients: Arc<BTreeMap<(Id, Uid), DnsClient>>,
    /// The addresses of the cluster's DNS pods, while there is any client.
    pub servers: BTreeSet<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DnsClient {
    pub addresses: Vec<IpAddr>,
    pub patterns: Arc<BTreeSet<DomainPattern>>,
}

#[derive(Default)]
pub(crate) struct DomainPolicies {
    policies: BTreeMap<Id, Arc<Policy>>,
    have_changed: bool,
    announced: Dns,
}

impl DomainPolicies {
    pub fn put(&mut self, id: &Id, policy: Option<&Arc<Policy>>) {
        self.have_changed |= self.policies.remove(id).is_some();
        if let Some(policy) = policy.filter(|policy| policy.domain_patterns().next().is_some()) {
            self.policies.insert(id.clone(), policy.clone());
            self.have_changed = true;
        }
    }

    /// The new state, if it differs from the last.
    pub fn change(&mut self, peers: &Peers, local_pods_changed: bool) -> Option<Dns> {
        if !mem::take(&mut self.have_changed) && (self.policies.is_empty() || !local_pods_changed) {
            return self.announce(self.announced.clients.clone(), peers);
        }
        let (Peers { pods, matcher, .. }, mut shared) = (peers, HashMap::<_, Arc<BTreeSet<_>>>::new());
        let clients = pods.local().filter(|pod| !pod.is_orphan()).filter_map(|pod| {
            let selecting =
                self.policies.values().filter(|each| pods.is_selected(pod, &each.subject, matcher));
            let (ids, addresses) =
                (Vec::from_iter(selecting.map(|each| &each.id)), Vec::from_iter(pods.held_by(pod)));
            if ids.is_empty() || addresses.is_empty() {
                return None;
            }
            let patterns = shared.entry(ids).or_insert_with_key(|ids| {
                Arc::new(ids.iter().flat_map(|id| self.policies[id].domain_patterns().cloned()).collect())
            });
            let client = DnsClient { addresses, patterns: patterns.clone() };
            Some(((pod.id.clone(), pod.precedence.uid.clone()), client))
        });
        self.announce(Arc::new(clients.collect()), peers)
    }

    fn announce(&mut self, clients: Arc<BTreeMap<(Id, Uid), DnsClient>>, peers: &Peers) -> Option<Dns> {
        let servers = (!clients.is_empty())
            .then(|| Group::Pods(Action::Accept, vec![PodSelector::cluster_dns()]).list_members(peers));
        let servers = servers.into_iter().flatten().map(|member| member.address).collect();
        let dns = Dns { clients, servers };
        (dns != self.announced).then(|| {
            self.announced = dns.clone();
            dns
        })
    }
}
