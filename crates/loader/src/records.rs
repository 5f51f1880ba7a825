//! Lists of records that are not Kubernetes objects, such as the cases of `podfence test`.

use std::path::Path;

use k8s::fault::decode;
use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Value, value::RawValue};

use crate::{
    error::{Error, Position},
    files::read_one,
    manifest::Manifest,
    yaml::{Documents, Shape},
};

/// Each document is a list of records, has one under `key`, or is one record.
pub fn yaml_records<T: DeserializeOwned>(path: &Path, key: &str) -> Result<Vec<(Position, T)>, Error> {
    let (file, text) = &read_one(path)?;
    let mut records = Vec::new();
    for document in Documents::new(file, text) {
        let document = document?;
        let list = match document.fields() {
            [(only, list)] if only == key => list,
            _ => &document,
        };
        let trees = match &list.shape {
            Shape::Null => &[],
            Shape::List(items) => &items[..],
            _ => std::slice::from_ref(list),
        };
        for tree in trees {
            let manifest = Manifest::new(file, tree);
            let record = decode(&manifest.value()?).map_err(|fault| manifest.fault(fault))?;
            records.push((manifest.position(), record));
        }
    }
    Ok(records)
}

/// JSON values one after another, each a record or a list of them.
pub fn json_records<T: DeserializeOwned>(path: &Path) -> Result<Vec<(Position, T)>, Error> {
    let (file, text) = &read_one(path)?;
    let (mut records, mut line, mut counted) = (Vec::new(), 1, 0);
    let mut values = Deserializer::from_str(text).into_iter::<&RawValue>();
    while let Some(value) = values.next() {
        let value = value.map_err(|error| {
            Error::new(file, error.line().try_into().ok(), format!("this is not JSON: {error}"))
        })?;
        let start = values.byte_offset() - value.get().len();
        line += text[counted..start].matches('\n').count() as u32;
        counted = start;
        let invalid = |message: &dyn std::fmt::Display| Error::new(file, Some(line), message);
        let value = serde_json::from_str(value.get()).map_err(|error| invalid(&error))?;
        let items = match value {
            Value::Array(items) => items,
            one => vec![one],
        };
        for item in items {
            let record = decode(&item).map_err(|fault| invalid(&fault))?;
            records.push((Position { file: file.into(), line: Some(line) }, record));
        }
    }
    Ok(records)
}
