//! What each pod with a domain rule has looked up, and its copy in the tables' sets.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    io, mem,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use compiler::dns::{tag, timeouts};
use dns::{Cache, Exchanges, Learned, Limits, Opening, Outcome, Packet, Patterns};
use nft::{Family, Priority, TaggedPair};
use parking_lot::{Mutex, MutexGuard};
use policy::{DomainName, DomainPattern, Id, Uid};

use super::commands::Commands;

/// How long a fault is shown after it last occurred.
const WARNING_TIME: Duration = Duration::from_secs(60);

const STUCK_TIME: Duration = Duration::from_secs(10);
pub(super) const NOT_HELD: &str = "DNS answers are not held, so first packets may be lost";

pub(super) type PodKey = (Id, Uid);

/// A handle for any thread. Whoever works through many pods takes the lock for one at a time.
#[derive(Clone, Default)]
pub struct DnsLookups(Arc<Mutex<Clients>>);

#[derive(Default)]
pub(super) struct Clients {
    pub pods: BTreeMap<PodKey, Client>,
    owners: HashMap<IpAddr, PodKey>,
    /// What an earlier agent left, until the pods are known: for each pair of addresses, the tags and when they close.
    pub adopted: HashMap<(IpAddr, IpAddr), Vec<(Priority, Instant)>>,
    /// What the main loop is to delete.
    pub discarded: Vec<TaggedPair>,
    /// Whether the table is there to hold answers, and the agent to send them on.
    pub is_holding: bool,
    commands: Commands,
    /// The last of each kind, and when that was.
    faults: BTreeMap<&'static str, (String, Instant)>,
}

pub(super) struct Client {
    pub addresses: Vec<IpAddr>,
    pub cache: Cache,
    exchanges: Exchanges,
    /// Its connections have kept the last sweep from making room, so until then it asks for none.
    pub is_stuck_until: Option<Instant>,
}

impl DnsLookups {
    pub(super) fn lock(&self) -> MutexGuard<'_, Clients> {
        self.0.lock()
    }

    pub(super) fn for_each_pod(&self, mut visit: impl FnMut(&mut Clients, &PodKey)) {
        let pods = Vec::from_iter(self.lock().pods.keys().cloned());
        for pod in pods {
            let mut clients = self.lock();
            if clients.pods.contains_key(&pod) {
                visit(&mut clients, &pod);
            }
            MutexGuard::unlock_fair(clients);
        }
    }

    /// The name for which a pod was last given an address, and all those that have not expired.
    pub fn names(&self, pod: IpAddr, address: IpAddr) -> (Option<DomainName>, Vec<DomainName>) {
        self.lock().at(pod).map(|client| client.cache.names_of(address, Instant::now())).unwrap_or_default()
    }

    /// What is open for the pod at an address, if a domain rule selects it.
    pub fn learned(&self, pod: IpAddr) -> Option<Vec<Learned>> {
        self.lock().at(pod).map(|client| client.cache.learned(Instant::now()))
    }

    pub fn warnings(&self) -> Vec<String> {
        let faults = &mut self.lock().faults;
        faults.retain(|_, (_, time)| time.elapsed() < WARNING_TIME);
        faults.iter().map(|(effect, (cause, _))| format!("{effect}: {cause}")).collect()
    }

    /// Those by which a connection between the two may have been admitted, however long ago.
    pub(crate) fn tags(&self, pod: IpAddr, address: IpAddr) -> Vec<Priority> {
        let clients = self.lock();
        let patterns = clients.at(pod).into_iter().flat_map(|client| client.cache.patterns_of(address));
        let adopted = clients.adopted.get(&(pod, address)).into_iter().flatten().map(|(tag, _)| *tag);
        patterns.map(tag).chain(adopted).collect()
    }
}

impl Clients {
    pub fn owner(&self, address: IpAddr) -> Option<&PodKey> {
        self.owners.get(&address)
    }

    fn at(&self, address: IpAddr) -> Option<&Client> {
        self.pods.get(self.owner(address)?)
    }

    pub fn sent(&mut self, packet: &Packet<'_>) {
        if let Some(client) = self.owners.get(&packet.source.ip()).and_then(|pod| self.pods.get_mut(pod)) {
            client.exchanges.sent(packet);
        }
    }

    /// Takes a trusted server's packet that came no earlier than `time`. Returns the addresses that it has opened.
    pub fn received(&mut self, packet: &Packet<'_>, time: Instant, count: impl Fn(Outcome)) -> Vec<IpAddr> {
        let Some(pod) = self.owner(packet.destination.ip()).cloned() else { return Vec::new() };
        let (Some(client), mut openings) = (self.pods.get_mut(&pod), Vec::new()) else { return Vec::new() };
        let mut is_full = false;
        for answer in client.exchanges.received(packet) {
            let (outcome, more) = match answer {
                Ok(answer) => client.cache.learn(&answer, time, Instant::now()),
                Err(outcome) => (outcome, Vec::new()),
            };
            is_full |= outcome == Outcome::OverLimit;
            count(outcome);
            openings.extend(more);
        }
        if is_full {
            self.warn("answers open nothing for a pod that has too many names or addresses", &pod.0);
        }
        self.open(&pod, &openings);
        openings.iter().map(|opening| opening.address).collect()
    }

    /// Adds a pod unless it is there, and gives it these addresses. No other pod may have them.
    pub fn put(&mut self, pod: &PodKey, addresses: &[IpAddr], limits: Limits) {
        let new = || Client {
            addresses: Vec::new(),
            cache: Cache::new(timeouts().map(|(_, time)| time).collect()),
            exchanges: Exchanges::default(),
            is_stuck_until: None,
        };
        let client = self.pods.entry(pod.clone()).or_insert_with(new);
        client.cache.limits = limits;
        if client.addresses != addresses {
            client.addresses = addresses.into();
            self.owners.extend(addresses.iter().map(|address| (*address, pod.clone())));
            self.restore(pod, |_, _| true);
        }
    }

    pub fn remove(&mut self, pod: &PodKey) -> Option<Client> {
        self.discard(pod, &self.pods.get(pod)?.cache.in_kernel());
        self.pods
            .remove(pod)
            .inspect(|client| client.addresses.iter().for_each(|address| _ = self.owners.remove(address)))
    }

    pub fn set_patterns(&mut self, pod: &PodKey, patterns: Patterns) {
        let Some(client) = self.pods.get_mut(pod) else { return };
        let (openings, lost) = client.cache.set_patterns(patterns, Instant::now());
        self.open(pod, &openings);
        self.discard(pod, &lost);
    }

    /// Hands what an earlier agent left to the pods, and discards the rest. `found` are the patterns of its table,
    /// which a pod has as its old ones.
    pub fn claim_adopted(&mut self, found: &BTreeSet<DomainPattern>) {
        let mut by_pod = HashMap::<PodKey, Vec<_>>::new();
        for ((own, address), tags) in mem::take(&mut self.adopted) {
            match self.owners.get(&own) {
                Some(pod) => by_pod
                    .entry(pod.clone())
                    .or_default()
                    .extend(tags.into_iter().map(|tag| (own, address, tag))),
                None => self.discarded.extend(tags.into_iter().map(|(tag, _)| (own, address, tag))),
            }
        }
        for (pod, elements) in by_pod {
            let Some(Client { cache, .. }) = self.pods.get_mut(&pod) else { continue };
            let (now, mut patterns) = (Instant::now(), BTreeSet::clone(cache.patterns()));
            let by_tag = HashMap::<_, _>::from_iter(
                found.iter().chain(&patterns).map(|each| (tag(each), each.clone())),
            );
            let mut in_kernel = HashSet::new();
            for (own, address, (tag, until)) in elements {
                let Some(pattern) = by_tag.get(&tag) else {
                    self.discarded.push((own, address, tag));
                    continue;
                };
                cache.adopt(address, pattern, until, now);
                patterns.insert(pattern.clone());
                in_kernel.insert((address, pattern));
            }
            // A pattern that has come while no agent ran may match those names too.
            cache.set_patterns(patterns.into(), now);
            let mut openings = cache.restore(|_, _| true, now);
            openings.retain(|opening| !in_kernel.contains(&(opening.address, &opening.pattern)));
            self.open(&pod, &openings);
        }
    }

    /// See [`Cache::restore`].
    pub fn restore(&mut self, pod: &PodKey, is_chosen: impl Fn(IpAddr, bool) -> bool) {
        let Some(client) = self.pods.get_mut(pod) else { return };
        let openings = client.cache.restore(is_chosen, Instant::now());
        self.open(pod, &openings);
    }

    /// See [`Cache::sweep`].
    pub fn sweep(&mut self, pod: &PodKey, connected: &HashSet<IpAddr>, began: Instant) {
        let Some(client) = self.pods.get_mut(pod) else { return };
        let lost = client.cache.sweep(connected, began);
        let is_stuck = client.cache.is_over_limit() && lost.len() < client.cache.limits.names / 4;
        client.is_stuck_until = is_stuck.then(|| began + STUCK_TIME);
        self.discard(pod, &lost);
    }

    /// Tells the table whether to hold answers for a moment more.
    pub fn hold(&mut self, holds: bool) {
        let outcome = self.commands.hold(holds);
        self.check(NOT_HELD, outcome);
    }

    pub fn warn(&mut self, effect: &'static str, cause: impl ToString) {
        let cause = cause.to_string();
        if !self.faults.contains_key(effect) {
            tracing::warn!("{effect}: {cause}");
        }
        self.faults.insert(effect, (cause, Instant::now()));
    }

    fn check(&mut self, effect: &'static str, outcome: io::Result<()>) {
        _ = outcome.inspect_err(|error| self.warn(effect, error));
    }

    fn open(&mut self, pod: &PodKey, openings: &[Opening]) {
        let Some(Client { addresses, .. }) = self.pods.get(pod) else { return };
        let outcomes = openings.iter().map(|opening| self.commands.open(addresses, opening));
        let outcome = outcomes.fold(Ok(()), Result::and);
        self.check("an address that a pod looked up could not be opened", outcome);
    }

    fn discard(&mut self, pod: &PodKey, lost: &[(IpAddr, DomainPattern)]) {
        for &own in self.pods.get(pod).iter().flat_map(|client| &client.addresses) {
            let of_family = lost.iter().filter(|(address, _)| Family::of(*address) == Family::of(own));
            self.discarded.extend(of_family.map(|(address, pattern)| (own, *address, tag(pattern))));
        }
    }
}
