//! What the engine has been told of one kind, so that it hears only of real changes.

use std::{collections::HashMap, mem, sync::Arc};

use policy::{Event, Id, Pool};

use crate::objects::Object;

pub(super) type List<M> = HashMap<Id, Arc<M>>;

/// The objects are shared with the engine, not copied.
pub(super) struct Ledger<O: Object> {
    held: List<O::Model>,
    pool: Pool,
}

impl<O: Object> Default for Ledger<O> {
    fn default() -> Self {
        Self { held: List::default(), pool: Pool::default() }
    }
}

impl<O: Object> Ledger<O> {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// The object in the model. That is the very one that is held, if nothing relevant differs.
    fn convert(&mut self, object: O) -> (Id, Option<Arc<O::Model>>) {
        let mut id = object.id();
        let held = self.held.get_key_value(&id);
        match held {
            Some((known, _)) => id.clone_from(known),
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
            Some((_, held)) if **held == model => held.clone(),
            _ => {
                O::share(&mut model, &mut self.pool);
                Arc::new(model)
            }
        });
        (id, model)
    }

    /// Records an object, and returns the event if it is news.
    pub fn put(&mut self, object: O) -> Option<Event> {
        let (id, model) = self.convert(object);
        self.record(id, model)
    }

    pub fn remove(&mut self, object: &O) -> Option<Event> {
        self.record(object.id(), None)
    }

    /// Adds an object to a list that is still arriving.
    pub fn add_to(&mut self, list: &mut List<O::Model>, object: O) {
        if let (id, Some(model)) = self.convert(object) {
            list.insert(id, model);
        }
    }

    fn record(&mut self, id: Id, model: Option<Arc<O::Model>>) -> Option<Event> {
        if self.held.get(&id).map(Arc::as_ptr) == model.as_ref().map(Arc::as_ptr) {
            return None;
        }
        match &model {
            Some(model) => self.held.insert(id.clone(), model.clone()),
            None => self.held.remove(&id),
        };
        Some(O::event(id, model))
    }

    /// Records a complete list. The events include the deletions that were missed.
    pub fn replace(&mut self, list: List<O::Model>) -> Vec<Event> {
        let old = mem::replace(&mut self.held, list);
        let gone = old.keys().filter(|id| !self.held.contains_key(id)).map(|id| O::event(id.clone(), None));
        let changed =
            self.held.iter().filter(|(id, model)| old.get(id).is_none_or(|old| !Arc::ptr_eq(old, model)));
        gone.chain(changed.map(|(id, model)| O::event(id.clone(), Some(model.clone())))).collect()
    }
}
