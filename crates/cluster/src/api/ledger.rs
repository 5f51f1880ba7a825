//! What the engine has been told of one kind, so that it hears only of real changes.

use std::{collections::HashMap, sync::Arc};

use policy::{Event, Id};

use crate::objects::Object;

/// The objects are shared with the engine, not copied.
pub(super) struct Ledger<O: Object>(HashMap<Id, Arc<O::Model>>);

impl<O: Object> Ledger<O> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The object in the model. That is the very one that is held, if nothing relevant differs.
    pub fn convert(&self, object: O) -> (Id, Option<Arc<O::Model>>) {
        let id = object.id();
        let converted = object.convert(&id).inspect(|model| {
            if let Some(fault) = model.as_ref().and_then(O::shortfall) {
                tracing::warn!(kind = %O::KIND, object = %id, fault, "not enforced as written");
            }
        });
        let model = converted.unwrap_or_else(|rejected| {
            tracing::error!(kind = %O::KIND, object = %id, fault = %rejected.fault, "not understood, so it fails closed");
            rejected.stand_in.map(|model| *model)
        });
        let model = model.map(|model| match self.0.get(&id) {
            Some(held) if **held == model => held.clone(),
            _ => Arc::new(model),
        });
        (id, model)
    }

    /// Records what [`Ledger::convert`] gave, and returns the event if it is news.
    pub fn put(&mut self, id: Id, model: Option<Arc<O::Model>>) -> Option<Event> {
        if self.0.get(&id).map(Arc::as_ptr) == model.as_ref().map(Arc::as_ptr) {
            return None;
        }
        match &model {
            Some(model) => self.0.insert(id.clone(), model.clone()),
            None => self.0.remove(&id),
        };
        Some(O::event(id, model))
    }

    /// Records a complete list. The events include the deletions that were missed.
    pub fn replace(&mut self, list: HashMap<Id, Arc<O::Model>>) -> Vec<Event> {
        let gone: Vec<_> =
            self.0.keys().filter(|id| !list.contains_key(id)).map(|id| (id.clone(), None)).collect();
        let present = list.into_iter().map(|(id, model)| (id, Some(model)));
        gone.into_iter().chain(present).filter_map(|(id, model)| self.put(id, model)).collect()
    }
}
