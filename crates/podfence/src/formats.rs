//! Tables, JSON and YAML. A command's YAML is always made from its JSON, so both have the same fields.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use policy::names::{printable, printable_json};
use serde::{Serialize, Serializer, ser::Error};
use serde_json::value::RawValue;
use serde_saphyr::DoubleQuoted;

use crate::flags::Output;

/// Each row as a line, with the columns aligned.
pub fn table(rows: &[Vec<String>]) -> impl Iterator<Item = String> {
    let width = |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.len()).max();
    let widths = Vec::from_iter((0..).map_while(width));
    rows.iter().map(move |row| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| printable(cell) + &" ".repeat(width - cell.len() + 2));
        String::from_iter(cells).trim_end().into()
    })
}

pub fn json_or_yaml(out: &mut impl Write, output: Output, value: &impl Serialize) -> io::Result<()> {
    match output {
        Output::Yaml => yaml(out, |json| Ok(serde_json::to_writer(json, value)?)),
        _ => writeln!(out, "{}", printable_json(&serde_json::to_string_pretty(value)?)),
    }
}

/// Writes as YAML what `write_json` writes as JSON.
pub fn yaml(out: &mut impl Write, write_json: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<()> {
    let mut json = Vec::new();
    write_json(&mut json)?;
    let yaml = serde_saphyr::to_string(&Json(serde_json::from_slice(&json)?)).map_err(io::Error::other)?;
    yaml.lines().try_for_each(|line| writeln!(out, "{}", escaped(line)))
}

/// What is not printable stands in double quotes, where an escape keeps the value as it is.
fn escaped(line: &str) -> String {
    let spell = |c: char| match c.to_string() {
        text if printable(&text) == text => text,
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    if printable(line) == line { line.into() } else { line.chars().map(spell).collect() }
}

/// It is parsed a level at a time, since a tree of a large answer would take many times its size.
struct Json<'a>(&'a RawValue);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = self.0.get();
        match json.as_bytes().first() {
            Some(b'{') => {
                let fields: BTreeMap<String, _> = serde_json::from_str(json).map_err(S::Error::custom)?;
                serializer.collect_map(fields.into_iter().map(|(key, value)| (key, Json(value))))
            }
            Some(b'[') => {
                let items: Vec<_> = serde_json::from_str(json).map_err(S::Error::custom)?;
                serializer.collect_seq(items.into_iter().map(Json))
            }
            _ => match serde_json::from_str(json).map_err(S::Error::custom)? {
                serde_json::Value::String(text) if printable(&text) != text => {
                    DoubleQuoted(text).serialize(serializer)
                }
                scalar => scalar.serialize(serializer),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn yaml_has_the_values_of_the_json_and_nothing_that_a_terminal_obeys() {
        let long = "word ".repeat(40);
        let texts = [
            "a\u{202e}b\\",
            "\u{1b}[2J",
            "a\n---\nb: c",
            "\u{e0001}\u{85}",
            "no",
            "80",
            "",
            "*a",
            "# é",
            &long,
        ];
        let value = json!({"texts": texts, "others": [null, true, 8080, {}, [], [[{"a": "::1"}]]]});
        let mut out = Vec::new();
        json_or_yaml(&mut out, Output::Yaml, &value).unwrap();
        let out = String::from_utf8(out).unwrap();
        assert!(out.split('\n').all(|line| printable(line) == line), "{out:?}");
        assert_eq!(serde_saphyr::from_str::<Value>(&out).unwrap(), value, "{out}");
    }
}
