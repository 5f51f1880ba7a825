//! Misspelt fields and labels, which would otherwise change verdicts in silence.

use k8s::fault::Fault;
use policy::{Id, names::is_dns_label};
use serde_json::Value;

pub const OBJECT_FIELDS: &[&str] = &["apiVersion", "kind", "metadata", "spec", "status"];
pub const METADATA_FIELDS: &[&str] = &[
    "annotations",
    "clusterName",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

pub(crate) fn check(object: &Value) -> Result<(), Fault> {
    only_fields(object, OBJECT_FIELDS)?;
    only_fields(&object["metadata"], METADATA_FIELDS).map_err(|fault| fault.under("metadata"))?;
    for (parent, field) in [("metadata", "namespace"), ("metadata", "labels"), ("spec", "nodeName")] {
        check_labels(&object[parent][field], true).map_err(|fault| fault.under(field).under(parent))?;
    }
    let is_policy = object["spec"].get("containers").is_none();
    if is_policy { check_labels(&object["spec"], false).map_err(|fault| fault.under("spec")) } else { Ok(()) }
}

/// Checks the text that is compared with other text: all of a value if `compared`, and otherwise
/// the selectors in it. A stray space or a full-width letter there would match nothing.
fn check_labels(value: &Value, compared: bool) -> Result<(), Fault> {
    match value {
        Value::String(text) if compared => check_label_text(text),
        Value::Array(items) => items.iter().enumerate().try_for_each(|(index, item)| {
            check_labels(item, compared).map_err(|fault| fault.under_index(index))
        }),
        Value::Object(fields) => fields.iter().try_for_each(|(key, field)| {
            let key_checked = if compared { check_label_text(key) } else { Ok(()) };
            let compared = compared || key == "matchLabels" || key == "matchExpressions";
            key_checked.and_then(|()| check_labels(field, compared)).map_err(|fault| fault.under(key))
        }),
        _ => Ok(()),
    }
}

pub fn check_label_text(text: &str) -> Result<(), Fault> {
    let joins = |c: char| matches!(c, '-' | '_' | '.' | '/');
    if text.chars().all(|c| c.is_ascii_alphanumeric() || joins(c)) && text.trim_matches(joins) == text {
        return Ok(());
    }
    Err(Fault::new(format!("{text:?} must be ASCII letters and digits, with only - _ . / between them")))
}

pub const NAMESPACE_RULE: &str = "a namespace has up to 63 lower-case letters, digits and '-'";

/// The field of an object's metadata that has a namespace's name and breaks [`NAMESPACE_RULE`].
pub fn misnamed_namespace(kind: &str, id: &Id) -> Option<&'static str> {
    let (key, name) = if kind == "Namespace" { ("name", &id.name) } else { ("namespace", &id.namespace) };
    (!name.is_empty() && !is_dns_label(name)).then_some(key)
}

fn only_fields(object: &Value, known: &[&str]) -> Result<(), Fault> {
    let mut fields = object.as_object().into_iter().flat_map(|fields| fields.keys());
    match fields.find(|field| !known.contains(&field.as_str())) {
        Some(field) => Err(Fault::at(field, "unknown field (check its spelling and indentation)")),
        None => Ok(()),
    }
}
