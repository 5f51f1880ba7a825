//! A YAML or JSON value that remembers its lines, and how each scalar was spelt.

use std::{borrow::Cow, ops::Index};

use k8s::fault::Step;
use policy::Name;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Tree<'a> {
    /// A field is on the line of its key.
    pub line: Option<u32>,
    pub shape: Shape<'a>,
}

#[derive(Clone, Debug)]
pub enum Shape<'a> {
    Null,
    /// Without quotes, so it may be a number or a boolean.
    Plain(Cow<'a, str>),
    Text(Cow<'a, str>),
    List(Vec<Tree<'a>>),
    /// Of two fields with one key, the later counts.
    Fields(Vec<(Cow<'a, str>, Tree<'a>)>),
}

static NULL: Tree<'static> = Tree { line: None, shape: Shape::Null };

impl<'a> Index<&str> for Tree<'a> {
    type Output = Self;

    fn index(&self, key: &str) -> &Self {
        self.get(key).unwrap_or(&NULL)
    }
}

impl<'a> Tree<'a> {
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.fields().iter().rev().find(|(other, _)| other == key).map(|(_, field)| field)
    }

    pub fn fields(&self) -> &[(Cow<'a, str>, Self)] {
        if let Shape::Fields(fields) = &self.shape { fields } else { &[] }
    }

    pub fn items(&self) -> &[Self] {
        if let Shape::List(items) = &self.shape { items } else { &[] }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.shape, Shape::Null)
    }

    /// Any scalar, as it was spelt.
    pub fn text(&self) -> Option<&str> {
        if let Shape::Plain(text) | Shape::Text(text) = &self.shape { Some(text) } else { None }
    }

    /// A scalar that is not empty.
    pub fn name(&self) -> Option<Name> {
        self.text().filter(|text| !text.is_empty()).map(Name::from)
    }

    pub fn is_true(&self) -> bool {
        let words = ["true", "yes", "on"];
        self.text().is_some_and(|text| words.iter().any(|word| text.eq_ignore_ascii_case(word)))
    }

    /// All that a pattern such as `spec.rules[].host` finds, each with its own path.
    pub fn find(&self, pattern: &str) -> Vec<(String, &Self)> {
        let mut found = vec![(String::new(), self)];
        for part in pattern.split('.') {
            let key = part.trim_end_matches("[]");
            let mut next = Vec::new();
            for (path, parent) in found {
                let (path, child) =
                    (format!("{path}{}{key}", if path.is_empty() { "" } else { "." }), &parent[key]);
                if key != part {
                    next.extend(
                        child.items().iter().enumerate().map(|(at, item)| (format!("{path}[{at}]"), item)),
                    );
                } else if !child.is_null() {
                    next.push((path, child));
                }
            }
            found = next;
        }
        found
    }

    /// The line of the deepest part of the path that there is.
    pub fn line_of(&self, path: &[Step]) -> Option<u32> {
        let deeper = path.split_first().and_then(|(step, rest)| match step {
            Step::Index(index) => self.items().get(*index)?.line_of(rest),
            Step::Field(key) => self.get(key)?.line_of(rest),
        });
        deeper.or(self.line)
    }

    /// A key that is given twice among its own fields, with the later value.
    pub fn repeated_key(&self) -> Option<&(Cow<'a, str>, Self)> {
        let mut fields = Vec::from_iter(self.fields());
        fields.sort_by_key(|(key, _)| key);
        fields.windows(2).find(|pair| pair[0].0 == pair[1].0).map(|pair| pair[1])
    }

    pub fn children(&self) -> impl Iterator<Item = &Self> {
        self.items().iter().chain(self.fields().iter().map(|(_, field)| field))
    }

    pub fn to_value(&self) -> Value {
        match &self.shape {
            Shape::Null => Value::Null,
            Shape::Plain(text) => typed(text).unwrap_or_else(|| text.as_ref().into()),
            Shape::Text(text) => text.as_ref().into(),
            Shape::List(items) => items.iter().map(Self::to_value).collect(),
            Shape::Fields(fields) => {
                fields.iter().map(|(key, field)| (key.as_ref(), field.to_value())).collect()
            }
        }
    }
}

impl<'a> From<&'a Value> for Tree<'a> {
    fn from(value: &'a Value) -> Self {
        let shape = match value {
            Value::Null => Shape::Null,
            Value::Bool(_) | Value::Number(_) => Shape::Plain(value.to_string().into()),
            Value::String(text) => Shape::Text(text.into()),
            Value::Array(items) => Shape::List(items.iter().map(Self::from).collect()),
            Value::Object(fields) => {
                Shape::Fields(fields.iter().map(|(key, field)| (key.into(), field.into())).collect())
            }
        };
        Self { line: None, shape }
    }
}

/// A boolean or a number of YAML 1.2. With a leading zero it is neither: kubectl reads 0100 as
/// octal, which few people mean.
fn typed(text: &str) -> Option<Value> {
    match text.trim_start_matches(['+', '-']).as_bytes() {
        [b'0', b'0'..=b'9', ..] => return None,
        [b'0'..=b'9' | b'.', ..] => {}
        b"true" | b"True" | b"TRUE" if !text.starts_with(['+', '-']) => return Some(true.into()),
        _ => return ["false", "False", "FALSE"].contains(&text).then_some(false.into()),
    }
    let digits = text.replace('_', "");
    let whole = [("0x", 16), ("0o", 8), ("0b", 2), ("", 10)]
        .into_iter()
        .find_map(|(prefix, radix)| i64::from_str_radix(digits.strip_prefix(prefix)?, radix).ok());
    whole.map(Value::from).or_else(|| Some(serde_json::Number::from_f64(text.parse().ok()?)?.into()))
}
