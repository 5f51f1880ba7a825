//! Changes to a Node's taints, in the syntax of `kubectl taint`.

use std::str::FromStr;

use k8s_openapi::api::core::v1::Taint;
use policy::names::{is_dns_subdomain, is_label_value, is_qualified_name, split_qualified_name};

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaintEdits {
    add: Vec<Taint>,
    /// Here an empty effect means any, and the value does not matter.
    remove: Vec<Taint>,
}

impl TaintEdits {
    pub fn is_empty(&self) -> bool {
        self.add.is_empty() && self.remove.is_empty()
    }

    /// The taints after the edits. Those that need no change keep their place and all their fields.
    pub fn apply(&self, taints: &[Taint]) -> Vec<Taint> {
        let mut taints = taints.to_vec();
        taints.retain(|taint| !self.remove.iter().any(|removal| matches(removal, taint)));
        for wanted in &self.add {
            match taints.iter_mut().find(|taint| matches(wanted, taint)) {
                Some(taint) if taint.value == wanted.value => {}
                Some(taint) => taint.clone_from(wanted),
                None => taints.push(wanted.clone()),
            }
        }
        taints
    }
}

/// Entries are separated by commas or spaces.
impl FromStr for TaintEdits {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut edits = Self::default();
        for entry in text.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty()) {
            let wrong = |cause: &str| format!("in the entry {entry:?}, {cause}");
            let removal = entry.strip_suffix('-');
            let taint = parse(removal.unwrap_or(entry)).map_err(|cause| wrong(&cause))?;
            if removal.is_some() {
                if edits.add.iter().any(|added| matches(&taint, added)) {
                    return Err(wrong("a taint is removed that is also added"));
                }
                edits.remove.push(taint);
            } else if taint.effect.is_empty() {
                return Err(wrong("the effect is missing: write key:Effect to add, or key- to remove"));
            } else if edits.add.iter().any(|added| matches(added, &taint)) {
                return Err(wrong("the key and effect are given twice"));
            } else if edits.remove.iter().any(|removed| matches(removed, &taint)) {
                return Err(wrong("a taint is added that is also removed"));
            } else {
                edits.add.push(taint);
            }
        }
        Ok(edits)
    }
}

fn matches(edit: &Taint, taint: &Taint) -> bool {
    edit.key == taint.key && (edit.effect.is_empty() || edit.effect == taint.effect)
}

fn parse(text: &str) -> Result<Taint, String> {
    let (key, value, effect) = match text.split_once(':') {
        Some((_, effect)) if !EFFECTS.contains(&effect) => {
            return Err(format!("the effect {effect:?} is none of {}", EFFECTS.join(", ")));
        }
        Some((pair, effect)) => {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            (key, value, effect)
        }
        None if text.contains('=') => {
            return Err("a value needs an effect after it, as in key=value:NoSchedule".into());
        }
        None => (text, "", ""),
    };
    let invalid = |part, text| {
        Err(format!("the {part} {text:?} is not 1 to 63 letters and digits with only - _ . between them"))
    };
    match split_qualified_name(key) {
        (Some(prefix), _) if !is_dns_subdomain(prefix) => {
            Err(format!("the key's prefix {prefix:?} is not a lower-case DNS name of at most 253 characters"))
        }
        (_, name) if !is_qualified_name(key) => invalid("key's name", name),
        _ if !is_label_value(value) => invalid("value", value),
        _ => {
            let value = (!value.is_empty()).then(|| value.into());
            Ok(Taint { key: key.into(), value, effect: effect.into(), time_added: None })
        }
    }
}
