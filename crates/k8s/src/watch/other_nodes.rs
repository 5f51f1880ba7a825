//! Watches the other Nodes for as long as a rule selects nodes.
//!
//! Such a rule is held back until they have been listed, since with an empty set a Deny would
//! deny nothing.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
};

use policy::{Event, Id};
use tokio::sync::watch;

use super::{barrier::Barrier, reflector::Reflector};
use crate::{Api, Backlog, Source, Update, objects::Node};

pub(super) struct OtherNodes<'a> {
    barrier: &'a Barrier<'a>,
    /// The policies that select nodes.
    selecting: watch::Sender<HashSet<Id>>,
    listed: Cell<bool>,
    held: RefCell<Backlog>,
}

impl<'a> OtherNodes<'a> {
    pub fn new(barrier: &'a Barrier<'a>) -> Self {
        Self { barrier, selecting: watch::Sender::default(), listed: false.into(), held: RefCell::default() }
    }

    /// Takes an update of the cluster-wide policies.
    pub fn policies(&self, update: Update) {
        self.selecting.send_modify(|selecting| {
            for event in &update.events {
                match event {
                    Event::Policy(id, Some(policy)) if policy.selects_nodes() => selecting.insert(id.clone()),
                    Event::Policy(id, _) => selecting.remove(id),
                    _ => false,
                };
            }
        });
        self.pass(update);
    }

    /// It never ends.
    pub async fn run(&self, api: &Api, own_node: &str) {
        let mut selecting = self.selecting.subscribe();
        let emit = |mut update: Update| {
            // Whether Nodes are complete is for the watch of the agent's own to say.
            self.listed.set(self.listed.get() || !update.synced.is_empty());
            update.synced.clear();
            self.pass(update);
        };
        while selecting.wait_for(|policies| !policies.is_empty()).await.is_ok() {
            let others = format!("metadata.name!={own_node}");
            let mut nodes =
                Reflector::<Node>::new(api, self.barrier, &emit).select(Source::OtherNodes, others);
            tokio::select! {
                () = nodes.run() => {}
                _ = selecting.wait_for(HashSet::is_empty) => {}
            }
            self.listed.set(false);
            nodes.end();
        }
    }

    fn pass(&self, update: Update) {
        let mut held = self.held.borrow_mut();
        held.push(update);
        if (self.listed.get() || self.selecting.borrow().is_empty())
            && let Some(update) = held.take()
        {
            self.barrier.update(update);
        }
    }
}
