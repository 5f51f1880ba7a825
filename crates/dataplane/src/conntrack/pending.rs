//! What the scanner has been told and has not yet acted on. However many messages it takes, it grows only with the table.

use std::{collections::HashSet, mem, net::IpAddr, sync::Arc, time::Instant};

use compiler::{Effect, inspect};
use netlink::Routes;

use super::{
    scope::{Affected, Lookups, Scope},
    tracer::FlowTracer,
};
use crate::{DnsLookups, reconciler::Progress};

pub enum Message {
    Table(Progress),
    Routes(Arc<Routes>),
    Paused(bool),
    DnsLookups(DnsLookups),
    /// To be answered once every flow has been evaluated by the commits so far.
    NotifyWhenScanned(Instant),
    /// The addresses of the live sandboxes, and of those that have gone.
    Sandboxes {
        held: Vec<IpAddr>,
        released: Vec<IpAddr>,
    },
}

#[derive(Default)]
pub struct Pending {
    pub(super) tracer: FlowTracer,
    lookups: Lookups,
    /// By the plan that is being committed, if that is known to be less than every flow.
    planned: Option<Affected>,
    is_committing: bool,
    /// By the commits since the last scan began.
    pub(super) affected: Affected,
    /// Whether the table has been built anew since then, so that any flow may have the mark.
    pub(super) is_rebuilt: bool,
    /// Released addresses: by commits still to be made, for the next scan, and for this one.
    releasing: HashSet<IpAddr>,
    pub(super) released: HashSet<IpAddr>,
    pub(super) deleting: HashSet<IpAddr>,
    pub(super) awaited: Option<Instant>,
}

impl Pending {
    pub(super) fn is_due(&self) -> bool {
        !self.affected.denied.is_empty() || !self.affected.allowed.is_empty() || !self.released.is_empty()
    }

    pub(super) fn take(&mut self, message: Message) {
        match message {
            Message::Table(Progress::Planned(plan)) => {
                let ops = || plan.iter().flat_map(|commit| &commit.ops);
                self.tracer.edit_table(|table| ops().for_each(|op| _ = table.apply(op.clone())));
                // A plan that was broken off leaves its effect to the next.
                let is_alone = !mem::replace(&mut self.is_committing, true);
                self.planned = self.lookups.follow(&plan, self.tracer.table()).filter(|_| is_alone);
                self.note_claims(ops().flat_map(inspect::claims));
            }
            Message::Table(Progress::Rebuilding(table, plan)) => {
                self.lookups = Lookups::of(&table);
                self.tracer.edit_table(|old| *old = table);
                (self.planned, self.is_committing, self.is_rebuilt) = (None, true, true);
                self.note_claims(plan.iter().flat_map(|commit| &commit.ops).flat_map(inspect::claims));
            }
            Message::Table(Progress::Committed(effect)) => {
                self.released.extend(self.releasing.drain());
                self.is_committing = false;
                match self.planned.take() {
                    Some(affected) => self.affected.add(&affected),
                    None => self.affected.add_effect(effect, &Scope::All),
                }
            }
            Message::Paused(paused) => {
                self.tracer.paused = paused;
                self.affected.add_effect(Effect::Mixed, &Scope::All);
            }
            Message::NotifyWhenScanned(time) => self.awaited = Some(time),
            Message::DnsLookups(lookups) => self.tracer.lookups = lookups,
            Message::Routes(routes) => self.tracer.routes = routes,
            Message::Sandboxes { held, released } => {
                self.released
                    .extend(released.into_iter().filter(|_| inspect::has_policy(self.tracer.table())));
                self.note_claims(held.into_iter().map(|address| (address, true)));
            }
        }
    }

    /// A claim calls a deletion off, since the new owner may have flows already. With no policy
    /// there is nothing that an old flow could get around.
    fn note_claims(&mut self, claims: impl IntoIterator<Item = (IpAddr, bool)>) {
        for (address, held) in claims {
            if held {
                for each in [&mut self.releasing, &mut self.released, &mut self.deleting] {
                    each.remove(&address);
                }
            } else if inspect::has_policy(self.tracer.table()) {
                self.releasing.insert(address);
            }
        }
    }
}
