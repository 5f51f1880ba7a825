use std::sync::Arc;

use policy::{Event, Id, Interner, Kind, Labels};
use serde::Deserialize;

use super::{Metadata, Object, Rejected};

#[derive(Deserialize)]
pub struct Namespace {
    metadata: Metadata,
}

impl Object for Namespace {
    type Model = policy::Namespace;

    const KIND: Kind = Kind::Namespace;
    const API_VERSION: &str = "v1";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn convert(self, id: &Id) -> Result<Option<Self::Model>, Rejected<Self::Model>> {
        let labels = Labels::of_namespace(&id.name, self.metadata.labels.unwrap_or_default());
        Ok(Some(policy::Namespace { id: id.clone(), labels }))
    }

    fn event(id: Id, model: Option<Arc<Self::Model>>) -> Event {
        Event::Namespace(id.name, model)
    }

    fn intern(namespace: &mut Self::Model, interner: &mut Interner) {
        interner.labels(&mut namespace.labels);
    }
}
