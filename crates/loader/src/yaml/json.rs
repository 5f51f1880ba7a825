//! Builds the tree of a file that is one JSON value, as `kubectl get -o json` prints. A JSON parser takes a fraction
//! of the time. It reports nothing: what it does not take is left to the YAML parser.

use std::borrow::Cow;

use jiter::{Jiter, Peek};

use super::{
    bulk::{MAX_DEPTH, is_bulk},
    tree::{Shape, Tree},
};

/// `above` is the number of lines before the text.
pub(super) fn tree(text: &str, above: u32) -> Option<Tree<'_>> {
    let mut reader = Reader { text, jiter: Jiter::new(text.as_bytes()), counted: 0, line: above + 1 };
    let first = reader.jiter.peek().ok().filter(|first| matches!(*first, Peek::Object | Peek::Array))?;
    let tree = Tree { line: reader.line(), shape: reader.shape(first, 0, false)? };
    reader.jiter.finish().ok().map(|()| tree)
}

struct Reader<'a> {
    text: &'a str,
    jiter: Jiter<'a>,
    /// The text up to here ends on `line`.
    counted: usize,
    line: u32,
}

impl<'a> Reader<'a> {
    fn line(&mut self) -> Option<u32> {
        let passed = self.jiter.slice_to_current(self.counted);
        self.counted += passed.len();
        self.line += bytecount::count(passed, b'\n') as u32;
        Some(self.line)
    }

    fn shape(&mut self, peek: Peek, depth: usize, is_in_template: bool) -> Option<Shape<'a>> {
        let (text, start) = (self.text, self.jiter.current_index());
        Some(match peek {
            _ if depth > MAX_DEPTH => return None,
            Peek::Null => self.jiter.known_null().ok().map(|()| Shape::Null)?,
            Peek::String => Shape::Text(within(text, self.jiter.known_str().ok()?)),
            Peek::Array => {
                let (mut items, mut next) = (Vec::new(), self.jiter.known_array().ok()?);
                while let Some(peek) = next {
                    items.push(Tree {
                        line: self.line(),
                        shape: self.shape(peek, depth + 1, is_in_template)?,
                    });
                    next = self.jiter.array_step().ok()?;
                }
                Shape::List(items)
            }
            Peek::Object => Shape::Fields(self.fields(depth + 1, is_in_template)?),
            _ => {
                self.jiter.known_skip(peek).ok()?;
                Shape::Plain(text.get(start..self.jiter.current_index())?.into())
            }
        })
    }

    fn fields(&mut self, depth: usize, is_in_template: bool) -> Option<Vec<(Cow<'a, str>, Tree<'a>)>> {
        let (text, mut fields) = (self.text, Vec::new());
        let mut next = self.jiter.known_object().ok()?.map(|key| within(text, key));
        while let Some(key) = next {
            let (line, peek) = (self.line(), self.jiter.peek().ok()?);
            let shape = if matches!(peek, Peek::Object | Peek::Array) && is_bulk(&key, depth, is_in_template)
            {
                self.jiter.known_skip(peek).ok()?;
                Shape::List(Vec::new())
            } else {
                self.shape(peek, depth, is_in_template || key == "template")?
            };
            fields.push((key, Tree { line, shape }));
            next = self.jiter.next_key().ok()?.map(|key| within(text, key));
        }
        Some(fields)
    }
}

/// A string with no escapes is a part of the text, and is not copied.
fn within<'a>(text: &'a str, string: &str) -> Cow<'a, str> {
    let start = string.as_ptr().addr().checked_sub(text.as_ptr().addr());
    let part = start.and_then(|start| text.get(start..start + string.len()));
    part.map_or_else(|| string.to_owned().into(), Cow::Borrowed)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use fixtures::workload::{Workload, policies};
    use serde_json::{Value, json};

    use crate::yaml::Documents;

    #[test]
    fn it_builds_the_same_tree_as_the_yaml_parser() {
        let odd =
            json!({"a\n\"b": ["é\t", "", null, true, -1.5e3, [], {}], "template": {"env": [{"name": "X"}]}});
        let list = json!({"items": Value::from_iter(policies(0).chain([Workload(1).pod(0, 1).0, odd]))});
        let pretty = format!("\n\n{list:#}\n");
        for text in [list.to_string(), pretty.replace('\n', "\r\n"), pretty] {
            let with_comment = format!("{text} # YAML");
            assert!(super::tree(&with_comment, 0).is_none());
            let of_yaml = Documents::new(Path::new(""), &with_comment).next().unwrap().unwrap();
            assert_eq!(format!("{:?}", super::tree(&text, 0).unwrap()), format!("{of_yaml:?}"));
        }
    }
}
