//! The last reported version of each object of one kind, so that only real changes are passed on.

use std::{collections::HashSet, mem, sync::Arc};

use policy::{ById, Event, Id, Interner};

use crate::objects::Object;

/// A watch event that is not an error.
pub(super) enum Change<O> {
    Applied(O),
    Deleted(O),
    /// Nothing has happened up to this version.
    Bookmark(Option<String>),
}

/// Its objects are shared with the engine, not copied.
type List<O> = HashSet<ById<<O as Object>::Model>>;

#[derive(educe::Educe)]
#[educe(Default)]
pub(super) struct Store<O: Object> {
    objects: List<O>,
    interner: Interner,
}

impl<O: Object> Store<O> {
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    /// The object in the model. That is the very one that is stored, if nothing relevant differs.
    fn convert(&mut self, object: O) -> (Id, Option<Arc<O::Model>>) {
        let mut id = object.id();
        let stored = self.objects.get(&id);
        match stored {
            Some(known) => id.clone_from(O::Model::as_ref(&known.0)),
            None => self.interner.name(&mut id.namespace),
        }
        let converted = object.convert(&id).inspect(|model| {
            if let Some(fault) = model.as_ref().and_then(O::unsupported) {
                tracing::warn!(kind = %O::KIND, object = %id, fault, "not enforced as written");
            }
        });
        let model = converted.unwrap_or_else(|rejected| {
            tracing::error!(kind = %O::KIND, object = %id, fault = %rejected.fault, "not understood, so it fails closed");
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

    /// Records what a watch says, and returns the event if the model changes.
    pub fn apply(&mut self, change: Change<O>) -> Option<Event> {
        let (id, model) = match change {
            Change::Applied(object) => self.convert(object),
            Change::Deleted(object) => (object.id(), None),
            Change::Bookmark(_) => return None,
        };
        if self.objects.get(&id).map(|stored| Arc::as_ptr(&stored.0)) == model.as_ref().map(Arc::as_ptr) {
            return None;
        }
        match &model {
            Some(model) => self.objects.replace(ById(model.clone())),
            None => self.objects.take(&id),
        };
        Some(O::event(id, model))
    }

    /// Adds an object to a list that is still arriving.
    pub fn add_to(&mut self, list: &mut List<O>, object: O) {
        if let (_, Some(model)) = self.convert(object) {
            list.replace(ById(model));
        }
    }

    /// Records a complete list. The events include the deletions that were missed.
    pub fn replace(&mut self, list: List<O>) -> Vec<Event> {
        let old = mem::replace(&mut self.objects, list);
        let id = |entry: &ById<O::Model>| O::Model::as_ref(&entry.0).clone();
        let gone = old.difference(&self.objects).map(|old| O::event(id(old), None));
        let changed =
            self.objects.iter().filter(|new| old.get(*new).is_none_or(|old| !Arc::ptr_eq(&old.0, &new.0)));
        gone.chain(changed.map(|new| O::event(id(new), Some(new.0.clone())))).collect()
    }
}
