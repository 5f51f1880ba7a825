//! Updates that wait, merged into one.

use std::collections::{BTreeMap, btree_map::Entry};

use policy::{Event, Id, Kind};

use crate::Update;

/// It keeps only the newest version of each object, which the source's own store holds anyway. So it takes
/// some bytes for each changed object, however large that is and however often it changes.
#[derive(Default)]
pub struct Backlog {
    update: Option<Update>,
    /// Where each object's event is. It is filled once there is a second update.
    positions: BTreeMap<(Kind, Id), usize>,
}

impl Backlog {
    /// Adds a later update, which names no object twice.
    pub fn push(&mut self, later: Update) {
        let Some(held) = &mut self.update else {
            self.update = Some(later);
            return;
        };
        if self.positions.is_empty() {
            self.positions.extend(held.events.iter().map(key).zip(0..));
        }
        for event in later.events {
            match self.positions.entry(key(&event)) {
                Entry::Occupied(position) => held.events[*position.get()] = event,
                Entry::Vacant(position) => {
                    position.insert(held.events.len());
                    held.events.push(event);
                }
            }
        }
        held.synced.retain(|kind| !later.synced.contains(kind));
        held.synced.extend(later.synced);
        held.current.retain(|(kind, _)| later.current.iter().all(|(other, _)| other != kind));
        held.current.extend(later.current);
    }

    /// How many objects have changed.
    pub fn objects(&self) -> usize {
        self.update.as_ref().map_or(0, |update| update.events.len())
    }

    pub fn is_empty(&self) -> bool {
        self.update.is_none()
    }

    /// All of it, with the time at which the first update arrived.
    pub fn take(&mut self) -> Option<Update> {
        self.positions.clear();
        self.update.take()
    }
}

fn key(event: &Event) -> (Kind, Id) {
    let id = match event {
        Event::Namespace(name, _) | Event::Node(name, _) => Id { name: name.clone(), ..Id::default() },
        Event::Pod(id, _) | Event::Policy(id, _) => id.clone(),
    };
    (event.kind(), id)
}
