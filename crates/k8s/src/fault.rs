//! What is wrong with an object, and where in it.

use std::fmt;

use policy::names::printable;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Field(String),
    Index(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// From the object's root to the field at fault.
    pub path: Vec<Step>,
    message: String,
}

impl Fault {
    pub fn new(message: impl fmt::Display) -> Self {
        Self { path: Vec::new(), message: message.to_string() }
    }

    pub fn at(field: &str, message: impl fmt::Display) -> Self {
        Self::new(message).under(field)
    }

    pub fn under(mut self, field: &str) -> Self {
        self.path.insert(0, Step::Field(field.into()));
        self
    }

    pub fn under_index(mut self, index: usize) -> Self {
        self.path.insert(0, Step::Index(index));
        self
    }
}

/// Converts the items of the list in `field`.
pub fn each<T, U, C: FromIterator<U>>(
    field: &str,
    items: Option<Vec<T>>,
    mut convert: impl FnMut(T) -> Result<U, Fault>,
) -> Result<C, Fault> {
    let items = items.into_iter().flatten().enumerate();
    items.map(|(index, item)| convert(item).map_err(|fault| fault.under_index(index).under(field))).collect()
}

pub fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(Step::Index(*index)),
            Segment::Map { key } => Some(Step::Field(key.clone())),
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        let mut message = error.inner().to_string();
        if message.ends_with("expected a string") && !message.contains("null") {
            message.push_str(" (put it in quotes)");
        }
        Fault { path: path.collect(), message }
    })
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.path.iter().enumerate() {
            match step {
                Step::Field(name) => write!(f, "{}{}", if position > 0 { "." } else { "" }, printable(name))?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        write!(f, "{}{}", if self.path.is_empty() { "" } else { ": " }, printable(&self.message))
    }
}
