//! The main loop's part: it keeps the clients in step with the enforced table, around that table's commits.
//!
//! A pod has its old patterns and its new ones while the commits last, so a name that both match is never closed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem,
    net::IpAddr,
    sync::Arc,
    thread,
    time::Instant,
};

use compiler::{
    AUDIT_TABLE, Compiler, TABLE,
    dns::{RELEASE_TIME, known_set, open_set, tag},
    inspect,
};
use dns::{Limits, Patterns};
use engine::DnsClient;
use itertools::Itertools;
use netlink::{Error, Nftables};
use nft::{Element, Family, Op, TableId};
use policy::DomainPattern;

use super::{
    DnsLookups,
    clients::{Client, NOT_HELD, PodKey},
    reader::{OnOpened, Reader},
    sweeper,
};
use crate::Metrics;

pub(crate) struct Learner {
    pub lookups: DnsLookups,
    on_opened: OnOpened,
    metrics: Arc<Metrics>,
    /// Those of the last [`Learner::prepare`], and whether the table has had them.
    clients: Option<(Arc<BTreeMap<PodKey, DnsClient>>, bool)>,
    /// Those whose sets may have lost their elements.
    emptied: BTreeSet<TableId>,
    can_hold: Option<bool>,
    /// Those of the table that was adopted.
    pub found_patterns: BTreeSet<DomainPattern>,
    /// The threads start with the first client.
    is_reading: bool,
    is_sweeping: bool,
}

impl Learner {
    /// Takes over what an earlier agent left in the enforced table.
    pub fn adopt(nftables: &mut Nftables, on_opened: OnOpened, metrics: Arc<Metrics>) -> Result<Self, Error> {
        let mut found = HashMap::new();
        for set in Family::ALL.into_iter().flat_map(|family| [known_set(family), open_set(family)]) {
            let now = Instant::now();
            match nftables.tagged_elements(TABLE, &set) {
                Err(error) if error.is_missing_object() => {}
                elements => found
                    .extend(elements?.into_iter().map(|(key, left)| (key, now + left.unwrap_or_default()))),
            }
        }
        let lookups = DnsLookups::default();
        lookups.lock().adopted = found
            .into_iter()
            .map(|((pod, address, tag), until)| ((pod, address), (tag, until)))
            .into_group_map();
        let emptied = BTreeSet::new();
        Ok(Self {
            lookups,
            on_opened,
            metrics,
            clients: None,
            emptied,
            can_hold: None,
            found_patterns: BTreeSet::new(),
            is_reading: false,
            is_sweeping: false,
        })
    }

    /// Before the commits, an address that changes hands loses what was open for it, and new patterns get the names
    /// that are known.
    pub fn prepare(&mut self, nftables: &mut Nftables, compiler: &mut Compiler) -> Result<(), Error> {
        self.check_holding(nftables, compiler)?;
        let wanted = &compiler.dns().clients;
        if self.clients.as_ref().is_none_or(|(known, _)| !Arc::ptr_eq(known, wanted)) {
            let is_local = inspect::is_local(compiler.table());
            let taken = HashSet::<&IpAddr>::from_iter(wanted.values().flat_map(|client| &client.addresses));
            self.lookups.for_each_pod(|clients, pod| {
                let keeps = |address: &IpAddr| match wanted.get(pod) {
                    Some(client) => client.addresses.contains(address),
                    None => is_local(*address) && !taken.contains(address),
                };
                if !clients.pods[pod].addresses.iter().all(keeps) {
                    clients.remove(pod);
                }
            });
            for (pod, DnsClient { addresses, patterns }) in self.distinct(wanted) {
                let mut clients = self.lookups.lock();
                clients.put(pod, &addresses, Limits::among(wanted.len()));
                let old = clients.pods[pod].cache.patterns();
                let both = if old.is_subset(&patterns) { patterns } else { Arc::new(&**old | &patterns) };
                clients.set_patterns(pod, both);
            }
            self.lookups.lock().claim_adopted(&mem::take(&mut self.found_patterns));
            if wanted.is_empty() {
                self.release();
            } else if self.clients.is_some() {
                // Only an adopted table has to be brought up to date first, since it may trust what is no server any more.
                _ = self.start();
            }
            self.clients = Some((wanted.clone(), false));
        }
        // A failure must not hold up the commits that deny. [`Learner::forget`] stops the others.
        _ = self.delete_discarded(nftables);
        Ok(())
    }

    /// Takes addresses that are about to be given to another veth. Whatever was looked up by the last is closed.
    pub fn forget(
        &self,
        nftables: &mut Nftables,
        addresses: impl Iterator<Item = IpAddr>,
    ) -> Result<(), Error> {
        for address in addresses {
            let mut clients = self.lookups.lock();
            if let Some(pod) = clients.owner(address).cloned()
                && let Some(Client { addresses, cache, .. }) = clients.remove(&pod)
            {
                clients.put(&pod, &addresses, cache.limits);
                clients.set_patterns(&pod, cache.patterns().clone());
            }
        }
        self.delete_discarded(nftables)
    }

    /// After the commits have succeeded, the patterns and the pods that have no rule any more go.
    pub fn finish(&mut self, nftables: &mut Nftables, holds: bool) -> Result<(), Error> {
        let Some((wanted, is_finished)) = self.clients.clone() else { return Ok(()) };
        if !is_finished {
            let mut distinct = HashMap::<_, _>::from_iter(self.distinct(&wanted));
            self.lookups.for_each_pod(|clients, pod| match distinct.remove(pod) {
                Some(client) => clients.set_patterns(pod, client.patterns),
                None => _ = clients.remove(pod),
            });
            self.clients = Some((wanted.clone(), true));
        }
        if !wanted.is_empty() {
            _ = self
                .start()
                .inspect_err(|error| self.lookups.lock().warn("domain rules open nothing", error));
            let mut clients = self.lookups.lock();
            if holds && self.is_reading && !mem::replace(&mut clients.is_holding, true) {
                clients.hold(true);
            }
        }
        self.delete_discarded(nftables)
    }

    pub fn note_emptied(&mut self, table: TableId) {
        self.emptied.insert(table);
    }

    /// Fills a table's sets again, if they have been emptied or made anew. The other table gets the same.
    pub fn refill(&mut self, table: TableId) {
        if self.emptied.remove(&table) {
            self.lookups.for_each_pod(|clients, pod| {
                clients.restore(pod, |_, is_adopted| table == TABLE || !is_adopted)
            });
        }
    }

    /// Has the table do without holding answers if the kernel would refuse that.
    fn check_holding(&mut self, nftables: &mut Nftables, compiler: &mut Compiler) -> Result<(), Error> {
        if !compiler.table().sets.contains_key(&open_set(Family::V4)) {
            return Ok(());
        }
        if self.can_hold.is_none() && compiler.settings().hold_dns_answers {
            self.can_hold = Some(nftables.can_mangle()?);
        }
        if self.can_hold == Some(false) {
            if compiler.settings().hold_dns_answers {
                compiler.stop_holding_dns_answers();
            }
            self.lookups
                .lock()
                .warn(NOT_HELD, "this kernel lets no rule change a packet in a user namespace");
        }
        Ok(())
    }

    /// Ends the holding of answers, and waits until those that were held have been sent on.
    fn release(&self) {
        let mut clients = self.lookups.lock();
        if mem::take(&mut clients.is_holding) {
            clients.hold(false);
            drop(clients);
            thread::sleep(2 * RELEASE_TIME);
        }
    }

    fn start(&mut self) -> Result<(), Error> {
        let spawn = |name: &str| thread::Builder::new().name(name.into());
        if !self.is_sweeping {
            let (lookups, metrics) = (self.lookups.clone(), self.metrics.clone());
            spawn("dns-sweeper").spawn(move || sweeper::run(&lookups, &metrics)).map_err(Error::Thread)?;
            self.is_sweeping = true;
        }
        if !self.is_reading {
            let reader = Reader::open(self.lookups.clone(), self.on_opened.clone(), self.metrics.clone())?;
            spawn("dns").spawn(move || reader.run()).map_err(Error::Thread)?;
            self.is_reading = true;
        }
        Ok(())
    }

    /// Each client without those of its patterns that the kernel could not tell apart.
    fn distinct<'a>(&self, clients: &'a BTreeMap<PodKey, DnsClient>) -> Vec<(&'a PodKey, DnsClient)> {
        let mut checked = HashMap::<_, Patterns>::new();
        let mut check = |patterns: &Patterns| {
            let distinct = || {
                let (single, clashing): (Vec<_>, Vec<_>) = patterns
                    .iter()
                    .into_group_map_by(|pattern| tag(pattern))
                    .into_values()
                    .partition(|all| all.len() == 1);
                if let Some(alike) = clashing.first() {
                    self.lookups
                        .lock()
                        .warn("domain names with the same hash open nothing", alike.iter().join(" and "));
                }
                Arc::new(single.into_iter().flatten().cloned().collect())
            };
            checked.entry(Arc::as_ptr(patterns)).or_insert_with(distinct).clone()
        };
        Vec::from_iter(
            clients.iter().map(|(pod, client)| {
                (pod, DnsClient { patterns: check(&client.patterns), ..client.clone() })
            }),
        )
    }

    fn delete_discarded(&self, nftables: &mut Nftables) -> Result<(), Error> {
        let discarded = BTreeSet::from_iter(mem::take(&mut self.lookups.lock().discarded));
        for family in Family::ALL {
            let own = discarded.iter().filter(|(pod, ..)| Family::of(*pod) == family);
            let elements = Vec::from_iter(own.map(|&(pod, address, tag)| Element::Tagged(pod, address, tag)));
            let sets =
                [(TABLE, open_set(family)), (TABLE, known_set(family)), (AUDIT_TABLE, open_set(family))];
            for (table, set) in sets.into_iter().filter(|_| !elements.is_empty()) {
                // A batch that fails makes the kernel wait, so the set is looked for first.
                let outcome = nftables.has_set(table, &set).and_then(|is_there| match is_there {
                    true => nftables.commit(table, &[Op::Discard(set, elements.clone())]),
                    false => Ok(()),
                });
                match outcome {
                    Err(error) if table == AUDIT_TABLE => {
                        self.lookups.lock().warn("audit may miss some denials", error)
                    }
                    outcome => outcome.inspect_err(|_| self.lookups.lock().discarded.extend(&discarded))?,
                }
            }
        }
        // An answer may have brought some of them back meanwhile.
        for (own, elements) in &discarded.iter().chunk_by(|(pod, ..)| *pod) {
            let addresses = HashSet::<_>::from_iter(elements.map(|(_, address, _)| *address));
            let mut clients = self.lookups.lock();
            if let Some(pod) = clients.owner(own).cloned() {
                clients.restore(&pod, |address, is_adopted| !is_adopted && addresses.contains(&address));
            }
        }
        Ok(())
    }
}

/// A stopping agent loses no answer.
impl Drop for Learner {
    fn drop(&mut self) {
        self.release();
    }
}
