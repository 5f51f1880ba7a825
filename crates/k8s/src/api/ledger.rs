//! What the engine has been told of one kind, so that it hears only of real changes.

use std::{
    borrow::Borrow,
    collections::HashSet,
    hash::{Hash, Hasher},
    mem,
    sync::Arc,
};

use policy::{Event, Id, Interner};

use super::answer::News;
use crate::objects::Object;

pub(super) type List<O> = HashSet<Held<O>>;

/// An object that is found by its own id. It is shared with the engine, not copied.
pub(super) struct Held<O: Object>(Arc<O::Model>);

impl<O: Object> Held<O> {
    fn id(&self) -> &Id {
        O::id_of(&self.0)
    }
}

impl<O: Object> Borrow<Id> for Held<O> {
    fn borrow(&self) -> &Id {
        self.id()
    }
}

impl<O: Object> PartialEq for Held<O> {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl<O: Object> Eq for Held<O> {}

impl<O: Object> Hash for Held<O> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

pub(super) struct Ledger<O: Object> {
    held: List<O>,
    pool: Interner,
}

impl<O: Object> Default for Ledger<O> {
    fn default() -> Self {
        Self { held: List::default(), pool: Interner::default() }
    }
}

impl<O: Object> Ledger<O> {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// The object in the model. That is the very one that is held, if nothing relevant differs.
    fn convert(&mut self, object: O) -> (Id, Option<Arc<O::Model>>) {
        let mut id = object.id();
        let held = self.held.get(&id);
        match held {
            Some(known) => id.clone_from(known.id()),
            None => self.pool.name(&mut id.namespace),
        }
        let converted = object.convert(&id).inspect(|model| {
            if let Some(fault) = model.as_ref().and_then(O::shortfall) {
                tracing::warn!(kind = %O::KIND, object = %id, fault, "not enforced as written");
            }
        });
        let model = converted.unwrap_or_else(|rejected| {
            tracing::error!(kind = %O::KIND, object = %id, fault = %rejected.fault, "not understood, so it fails closed");
            rejected.stand_in.map(|model| *model)
        });
        let model = model.map(|mut model| match held {
            Some(Held(held)) if **held == model => held.clone(),
            _ => {
                O::share(&mut model, &mut self.pool);
                Arc::new(model)
            }
        });
        (id, model)
    }

    /// Records what a watch says, and returns the event if the model changes.
    pub fn take(&mut self, news: News<O>) -> Option<Event> {
        let (id, model) = match news {
            News::Present(object) => self.convert(object),
            News::Deleted(object) => (object.id(), None),
            News::Bookmark(_) => return None,
        };
        if self.held.get(&id).map(|held| Arc::as_ptr(&held.0)) == model.as_ref().map(Arc::as_ptr) {
            return None;
        }
        match &model {
            Some(model) => self.held.replace(Held(model.clone())),
            None => self.held.take(&id),
        };
        Some(O::event(id, model))
    }

    /// Adds an object to a list that is still arriving.
    pub fn add_to(&mut self, list: &mut List<O>, object: O) {
        if let (_, Some(model)) = self.convert(object) {
            list.replace(Held(model));
        }
    }

    /// Records a complete list. The events include the deletions that were missed.
    pub fn replace(&mut self, list: List<O>) -> Vec<Event> {
        let old = mem::replace(&mut self.held, list);
        let gone = old.difference(&self.held).map(|old| O::event(old.id().clone(), None));
        let is_new = |new: &&Held<O>| old.get(new.id()).is_none_or(|old| !Arc::ptr_eq(&old.0, &new.0));
        let changed = self.held.iter().filter(is_new);
        gone.chain(changed.map(|new| O::event(new.id().clone(), Some(new.0.clone())))).collect()
    }
}
