//! The last reported version of each object of one kind, so that only real changes are passed on.

use std::{
    collections::HashSet,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use policy::{ById, Event, Id, Interner, MemoryLimit};

use super::quota::Quota;
use crate::objects::Object;

/// A tenant can make room at will, and each list is work for the API server.
const LIST_FOR_ROOM_AFTER: Duration = Duration::from_secs(60);

/// A watch event that is not an error.
pub(super) enum Change<O> {
    Applied(O),
    Deleted(O),
    /// Nothing has happened up to this version.
    Bookmark(Option<String>),
}

/// Its objects are shared with the engine, not copied.
pub(super) struct List<O: Object> {
    objects: HashSet<ById<O::Model>>,
    quota: Quota,
}

impl<O: Object> List<O> {
    /// Returns the events for the object and for those that make room for it.
    fn put(&mut self, id: Id, model: Option<Arc<O::Model>>) -> Vec<Event> {
        let evicted = self.quota.put(&id, model.as_deref().map_or(0, O::bytes));
        match &model {
            Some(model) => self.objects.replace(ById(model.clone())),
            None => self.objects.take(&id),
        };
        let mut events = Vec::from_iter((!evicted.contains(&id)).then(|| O::event(id, model)));
        for id in evicted {
            let reason = format!(
                "the cluster's policies would take more than {} MiB of the agent's memory, and its namespace has the most",
                self.quota.budget >> 20
            );
            tracing::error!(kind = %O::KIND, object = %id, "it fails closed: {reason}");
            let closed =
                self.objects.take(&id).and_then(|ById(model)| O::evicted(&model, reason)).map(Arc::new);
            self.objects.extend(closed.clone().map(ById));
            events.push(O::event(id, closed));
        }
        events
    }
}

pub(super) struct Store<O: Object> {
    list: List<O>,
    interner: Interner,
    listed_at: Instant,
}

impl<O: Object> Default for Store<O> {
    fn default() -> Self {
        Self::new(MemoryLimit::default())
    }
}

impl<O: Object> Store<O> {
    pub fn new(memory_limit: MemoryLimit) -> Self {
        let list = List { objects: HashSet::new(), quota: Quota::new(memory_limit.for_policies()) };
        Self { list, interner: Interner::default(), listed_at: Instant::now() }
    }

    pub fn empty_list(&self) -> List<O> {
        List { objects: HashSet::new(), quota: Quota::new(self.list.quota.budget) }
    }

    /// Whether a new list would bring back an object that there was no room for.
    pub fn wants_list(&self) -> bool {
        self.listed_at.elapsed() > LIST_FOR_ROOM_AFTER && self.list.quota.has_room_again()
    }

    pub fn is_empty(&self) -> bool {
        self.list.objects.is_empty()
    }

    /// The object in the model. That is the very one that is stored, if nothing relevant differs.
    fn convert(&mut self, object: O) -> (Id, Option<Arc<O::Model>>) {
        let mut id = object.id();
        let stored = self.list.objects.get(&id);
        match stored {
            Some(known) => id.clone_from(O::Model::as_ref(&known.0)),
            None => self.interner.name(&mut id.namespace),
        }
        let converted = object.convert_within_limits(&id).inspect(|model| {
            if let Some(fault) = model.as_ref().and_then(O::unsupported) {
                tracing::warn!(kind = %O::KIND, object = %id, fault, "not enforced as written");
            }
        });
        let model = converted.unwrap_or_else(|rejected| {
            tracing::error!(kind = %O::KIND, object = %id, fault = %rejected.fault, "not usable, so it fails closed");
            rejected.fallback.map(|model| *model)
        });
        let model = model.map(|mut model| match stored {
            Some(ById(stored)) if **stored == model => stored.clone(),
            _ => {
                O::intern(&mut model, &mut self.interner);
                Arc::new(model)
            }
        });
        (id, model)
    }

    /// Records what a watch says, and returns the events if the model changes.
    pub fn apply(&mut self, change: Change<O>) -> Vec<Event> {
        let (id, model) = match change {
            Change::Applied(object) => self.convert(object),
            Change::Deleted(object) => (object.id(), None),
            Change::Bookmark(_) => return Vec::new(),
        };
        if self.list.objects.get(&id).map(|stored| Arc::as_ptr(&stored.0)) == model.as_ref().map(Arc::as_ptr)
        {
            return Vec::new();
        }
        self.list.put(id, model)
    }

    /// Adds an object to a list that is still arriving.
    pub fn add_to(&mut self, list: &mut List<O>, object: O) {
        if let (id, model @ Some(_)) = self.convert(object) {
            list.put(id, model);
        }
    }

    /// Records a complete list. The events include the deletions that were missed.
    pub fn replace(&mut self, list: List<O>) -> Vec<Event> {
        self.listed_at = Instant::now();
        let (old, new) = (mem::replace(&mut self.list, list).objects, &self.list.objects);
        let id = |entry: &ById<O::Model>| O::Model::as_ref(&entry.0).clone();
        let gone = old.difference(new).map(|old| O::event(id(old), None));
        let is_same =
            |old: &ById<O::Model>, new: &ById<O::Model>| Arc::ptr_eq(&old.0, &new.0) || old.0 == new.0;
        let changed = new.iter().filter(|new| old.get(*new).is_none_or(|old| !is_same(old, new)));
        gone.chain(changed.map(|new| O::event(id(new), Some(new.0.clone())))).collect()
    }

    /// Reports all of its objects as deleted.
    pub fn clear(&mut self) -> Vec<Event> {
        self.replace(self.empty_list())
    }
}
