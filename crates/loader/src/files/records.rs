//! Lists of records that are not Kubernetes objects, each with its place.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Deserializer, value::RawValue};

use crate::yaml::Shape;

use super::{Bounded, Error, Found, Place, document, open};
use k8s::fault::decode;

/// Each document is a list of records, has one under `key`, or is one record.
pub fn yaml_records<T: DeserializeOwned>(path: &Path, key: &str) -> Result<Vec<(Place, T)>, Error> {
    let (file, reader) = open(path)?;
    let mut records = Vec::new();
    document::read(file, Bounded::from(reader), |document| {
        let list = match document.fields() {
            [(only, list)] if only == key => list,
            _ => document,
        };
        let trees = match &list.shape {
            Shape::Null => &[],
            Shape::List(items) => &items[..],
            _ => std::slice::from_ref(list),
        };
        for tree in trees {
            let found = Found::document(file, tree);
            let record = decode(&found.value()?).map_err(|fault| found.error(&fault))?;
            records.push((found.place(), record));
        }
        Ok(())
    })?;
    Ok(records)
}

/// JSON values one after another, each a record or a list of them.
pub fn json_records<T: DeserializeOwned>(path: &Path) -> Result<Vec<(Place, T)>, Error> {
    let (file, reader) = open(path)?;
    let text = document::text(file, Bounded::from(reader))?;
    let (mut records, mut line, mut counted) = (Vec::new(), 1, 0);
    let mut values = Deserializer::from_str(&text).into_iter::<&RawValue>();
    while let Some(value) = values.next() {
        let value = value.map_err(|error| {
            Error::new(file, error.line().try_into().ok(), format!("this is not JSON: {error}"))
        })?;
        let start = values.byte_offset() - value.get().len();
        line += text[counted..start].matches('\n').count() as u32;
        counted = start;
        let place = Place { file: file.into(), line: Some(line) };
        let value = serde_json::from_str(value.get()).map_err(|error| Error::new(file, place.line, error))?;
        let items = match value {
            serde_json::Value::Array(items) => items,
            one => vec![one],
        };
        for item in items {
            records
                .push((place.clone(), decode(&item).map_err(|fault| Error::new(file, place.line, fault))?));
        }
    }
    Ok(records)
}
