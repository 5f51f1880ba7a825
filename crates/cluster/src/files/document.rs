//! YAML and JSON documents that remember their lines.

use std::{fmt, io::Read, path::Path};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::Error;
use crate::fault::Step;

pub(super) struct Document {
    pub value: Value,
    pub lines: Lines,
}

/// The line of a value, and of everything in it.
#[derive(Default)]
pub(super) struct Lines {
    line: Option<u64>,
    children: Vec<(Step, Lines)>,
}

impl Lines {
    /// The line of the deepest part of the path that the document has.
    pub fn find(&self, path: &[Step]) -> Option<u64> {
        let deeper = path.split_first().and_then(|(step, rest)| {
            let child = match step {
                Step::Index(index) => self.children.get(*index),
                Step::Field(_) => self.children.iter().find(|(other, _)| other == step),
            };
            child?.1.find(rest)
        });
        deeper.or(self.line)
    }
}

/// Calls `visit` with each document of a stream.
pub(super) fn read(
    file: &Path,
    mut reader: impl Read,
    mut visit: impl FnMut(Document) -> Result<(), Error>,
) -> Result<(), Error> {
    // The default budget suits a configuration file, not a list of all a cluster's pods. The
    // limits on depth and on the expansion of aliases stay.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        // kubectl reads 0100 as octal, which few people mean.
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_total_scalar_bytes: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    };
    for document in serde_saphyr::read_with_options::<_, Spanned<Document>>(&mut reader, options) {
        let document = document.map_err(|error| {
            Error::new(
                file,
                error.location().map(|at| at.line()),
                error.render_with_formatter(&UserMessageFormatter),
            )
        })?;
        visit(Document::placed(document))?;
    }
    Ok(())
}

impl Document {
    fn placed(Spanned { mut value, referenced, .. }: Spanned<Self>) -> Self {
        value.lines.line = Some(referenced.line());
        value
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Builder)
    }
}

struct Builder;

fn scalar<E>(value: impl Into<Value>) -> Result<Document, E> {
    Ok(Document { value: value.into(), lines: Lines::default() })
}

impl<'de> Visitor<'de> for Builder {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Document, E> {
        scalar(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Document, E> {
        scalar(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Document, E> {
        scalar(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Document, E> {
        scalar(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Document, E> {
        scalar(value)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Document, E> {
        scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Document, A::Error> {
        let (mut values, mut lines) = (Vec::new(), Lines::default());
        while let Some(item) = items.next_element()?.map(Document::placed) {
            lines.children.push((Step::Index(values.len()), item.lines));
            values.push(item.value);
        }
        Ok(Document { value: values.into(), lines })
    }

    /// A field is on the line of its key.
    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Document, A::Error> {
        let (mut values, mut lines) = (serde_json::Map::new(), Lines::default());
        while let Some((key, mut field)) = fields.next_entry::<Spanned<String>, Document>()? {
            field.lines.line = Some(key.referenced.line());
            lines.children.push((Step::Field(key.value.clone()), field.lines));
            values.insert(key.value, field.value);
        }
        Ok(Document { value: values.into(), lines })
    }
}
