//! Slips that an API server would refuse, and that would otherwise change verdicts in silence.

use policy::Id;
use serde_json::Value;

use k8s::fault::Fault;

pub(crate) const OBJECT_FIELDS: &[&str] = &["apiVersion", "kind", "metadata", "spec", "status"];
pub(crate) const METADATA_FIELDS: &[&str] = &[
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

pub(super) fn check(object: &Value) -> Result<(), Fault> {
    only_fields(object, OBJECT_FIELDS)?;
    only_fields(&object["metadata"], METADATA_FIELDS).map_err(|fault| fault.under("metadata"))?;
    for (parent, field) in [("metadata", "namespace"), ("metadata", "labels"), ("spec", "nodeName")] {
        words(&object[parent][field], true).map_err(|fault| fault.under(field).under(parent))?;
    }
    let is_policy = object["spec"].get("containers").is_none();
    if is_policy { words(&object["spec"], false).map_err(|fault| fault.under("spec")) } else { Ok(()) }
}

/// Checks the text that is compared with other text: all of a value if `compared`, and otherwise
/// the selectors in it. A stray space or a full-width letter there would match nothing.
fn words(value: &Value, compared: bool) -> Result<(), Fault> {
    match value {
        Value::String(text) if compared => word(text),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .try_for_each(|(index, item)| words(item, compared).map_err(|fault| fault.under_index(index))),
        Value::Object(fields) => fields.iter().try_for_each(|(key, field)| {
            let key_checked = if compared { word(key) } else { Ok(()) };
            let compared = compared || key == "matchLabels" || key == "matchExpressions";
            key_checked.and_then(|()| words(field, compared)).map_err(|fault| fault.under(key))
        }),
        _ => Ok(()),
    }
}

pub(crate) fn word(text: &str) -> Result<(), Fault> {
    let joins = |c: char| matches!(c, '-' | '_' | '.' | '/');
    if text.chars().all(|c| c.is_ascii_alphanumeric() || joins(c)) && text.trim_matches(joins) == text {
        return Ok(());
    }
    Err(Fault::new(format!("{text:?} must be ASCII letters and digits, with only - _ . / between them")))
}

pub(crate) const NAMESPACE_RULE: &str = "a namespace has up to 63 lower-case letters, digits and '-'";

/// The empty name stands for the default.
pub(crate) fn is_namespace(name: &str) -> bool {
    name.is_empty() || name.len() <= 63 && is_dns_word(name)
}

/// The field of an object's metadata that has a namespace's name and breaks [`NAMESPACE_RULE`].
pub(crate) fn misnamed_namespace(kind: &str, id: &Id) -> Option<&'static str> {
    let (key, name) = if kind == "Namespace" { ("name", &id.name) } else { ("namespace", &id.namespace) };
    (!is_namespace(name)).then_some(key)
}

pub(crate) fn is_dns_word(text: &str) -> bool {
    !text.is_empty()
        && text.trim_matches('-') == text
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn only_fields(object: &Value, known: &[&str]) -> Result<(), Fault> {
    let mut fields = object.as_object().into_iter().flat_map(|fields| fields.keys());
    match fields.find(|field| !known.contains(&field.as_str())) {
        Some(field) => Err(Fault::at(field, "unknown field (check its spelling and indentation)")),
        None => Ok(()),
    }
}
