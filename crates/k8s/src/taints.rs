//! Changes to a Node's taints, in the syntax of `kubectl taint`.

use std::str::FromStr;

use policy::names::{is_dns_subdomain, is_label_value, split_qualified_name};
use serde_json::{Value, json};

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaintEdits {
    add: Vec<Taint>,
    /// Here a missing effect means any, and the value does not matter.
    remove: Vec<Taint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Taint {
    key: String,
    value: String,
    effect: Option<&'static str>,
}

impl TaintEdits {
    pub fn is_empty(&self) -> bool {
        self.add.is_empty() && self.remove.is_empty()
    }

    /// The taints after the edits. Those that need no change keep their place and all their fields.
    pub fn apply(&self, taints: &[Value]) -> Vec<Value> {
        let is_removed = |taint: &Value| self.remove.iter().any(|removal| removal.names(taint));
        let mut taints: Vec<_> = taints.iter().filter(|taint| !is_removed(taint)).cloned().collect();
        for wanted in &self.add {
            match taints.iter_mut().find(|taint| wanted.names(taint)) {
                Some(taint) if taint["value"].as_str().unwrap_or_default() == wanted.value => {}
                Some(taint) => *taint = wanted.json(),
                None => taints.push(wanted.json()),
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
            let taint = Taint::parse(removal.unwrap_or(entry)).map_err(|cause| wrong(&cause))?;
            let json = taint.json();
            if removal.is_some() {
                if edits.add.iter().any(|added| taint.names(&added.json())) {
                    return Err(wrong("a taint is removed that is also added"));
                }
                edits.remove.push(taint);
            } else if taint.effect.is_none() {
                return Err(wrong("the effect is missing: write key:Effect to add, or key- to remove"));
            } else if edits.add.iter().any(|added| added.names(&json)) {
                return Err(wrong("the key and effect are given twice"));
            } else if edits.remove.iter().any(|removed| removed.names(&json)) {
                return Err(wrong("a taint is added that is also removed"));
            } else {
                edits.add.push(taint);
            }
        }
        Ok(edits)
    }
}

impl Taint {
    fn parse(text: &str) -> Result<Self, String> {
        let (key, value, effect) = match text.split_once(':') {
            Some((pair, effect)) => {
                let known = EFFECTS.into_iter().find(|known| *known == effect);
                let known = known
                    .ok_or_else(|| format!("the effect {effect:?} is none of {}", EFFECTS.join(", ")))?;
                let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
                (key, value, Some(known))
            }
            None if text.contains('=') => {
                return Err("a value needs an effect after it, as in key=value:NoSchedule".into());
            }
            None => (text, "", None),
        };
        let (prefix, name) = split_qualified_name(key);
        if let Some(prefix) = prefix.filter(|prefix| !is_dns_subdomain(prefix)) {
            return Err(format!(
                "the key's prefix {prefix:?} is not a lower-case DNS name of at most 253 characters"
            ));
        }
        for (part, text) in
            [("key's name", name)].into_iter().chain((!value.is_empty()).then_some(("value", value)))
        {
            if text.is_empty() || !is_label_value(text) {
                return Err(format!(
                    "the {part} {text:?} is not 1 to 63 letters and digits with only - _ . between them"
                ));
            }
        }
        Ok(Self { key: key.into(), value: value.into(), effect })
    }

    fn names(&self, taint: &Value) -> bool {
        taint["key"] == self.key && self.effect.is_none_or(|effect| taint["effect"] == effect)
    }

    fn json(&self) -> Value {
        let mut taint = json!({"key": self.key, "effect": self.effect});
        if !self.value.is_empty() {
            taint["value"] = self.value.as_str().into();
        }
        taint
    }
}
