//! Builds a tree for each document of a YAML or JSON stream.
//!
//! It works on the parser's events, because a deserializer that keeps lines takes several times as
//! long, and most of a pod can be passed over.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    mem,
    path::Path,
};

use granit_parser::{Event, Options, Parser, ScalarStyle, StrInput};

use super::{
    bulk::{MAX_DEPTH, is_bulk},
    json,
    tree::{Shape, Tree},
};
use crate::error::Error;

/// The bytes that anchors and aliases may add to one stream.
const MAX_ALIAS_BYTES: usize = 128 << 20;

pub struct Documents<'a> {
    /// For errors.
    file: &'a Path,
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    /// That of the last event.
    line: Option<u32>,
    /// The lines of the file before the text.
    above: u32,
    anchors: HashMap<usize, Tree<'a>>,
    copied: usize,
    is_in_template: bool,
    is_at_start: bool,
}

impl<'a> Iterator for Documents<'a> {
    type Item = Result<Tree<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        // Only the YAML parser takes a carriage return alone for the end of a line.
        let is_plain = |text: &str| text.contains('\n') || !text.contains('\r');
        if mem::take(&mut self.is_at_start)
            && let Some(tree) = json::tree(self.text, self.above).filter(|_| is_plain(self.text))
        {
            self.restart("", self.above);
            return Some(Ok(tree));
        }
        self.document().transpose()
    }
}

impl<'a> Documents<'a> {
    pub fn new(file: &'a Path, text: &'a str) -> Self {
        let mut options = Options::default();
        options.set_emit_comments(false);
        let parser = Parser::new_from_str_with_options(text, options);
        Self {
            file,
            text,
            parser,
            line: None,
            above: 0,
            anchors: HashMap::new(),
            copied: 0,
            is_in_template: false,
            is_at_start: true,
        }
    }

    /// Goes on with a part of the same file that has so many lines above it. The limit on aliases is not reset.
    pub fn restart(&mut self, text: &'a str, above: u32) {
        *self = Self { above, copied: self.copied, ..Self::new(self.file, text) };
    }

    fn in_file(&self, line: usize) -> Option<u32> {
        u32::try_from(line).ok()?.checked_add(self.above)
    }

    /// The next document, or `None` at the end of the stream.
    fn document(&mut self) -> Result<Option<Tree<'a>>, Error> {
        loop {
            match self.event()? {
                Event::StreamEnd => return Ok(None),
                Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd => self.anchors.clear(),
                event => return self.tree(event, 0).map(Some),
            }
        }
    }

    fn event(&mut self) -> Result<Event<'a>, Error> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = self.in_file(span.start.line());
                Ok(event)
            }
            Some(Err(error)) => {
                let info = error.info();
                // The parser may notice a fault only on the next line.
                let line = error.marker().line();
                let near = || self.text.lines().take(line).skip(line.saturating_sub(2));
                let hint = if info.contains("<document start>") {
                    " (several objects need `---` between them, or a list around them)"
                } else if near().any(|line| line.starts_with("```")) {
                    " (remove the Markdown fence)"
                } else if near().any(|line| line.contains('\u{a0}')) {
                    " (a no-break space, U+00A0, is no space in YAML)"
                } else {
                    ""
                };
                Err(Error::new(self.file, self.in_file(line), info + hint))
            }
            None => Err(self.error("the text ends too soon")),
        }
    }

    fn error(&self, message: &str) -> Error {
        Error::new(self.file, self.line, message)
    }

    fn check_depth(&self, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            Err(self.error(&format!("the nesting is deeper than the limit of {MAX_DEPTH}")))
        } else {
            Ok(())
        }
    }

    fn tree(&mut self, event: Event<'a>, depth: usize) -> Result<Tree<'a>, Error> {
        self.check_depth(depth)?;
        let (line, anchor) = (self.line, event.anchor_id());
        let shape = match event {
            Event::Scalar(text, _, _, Some(tag)) if tag.suffix() == "binary" => {
                let decoded = serde_saphyr::from_str::<String>(&format!("!!binary {text:?}"));
                Shape::Text(decoded.map_or(text, Cow::Owned))
            }
            Event::Scalar(text, style, _, tag) => {
                let quoted = match tag.as_deref().and_then(|tag| tag.core_suffix()) {
                    Some(suffix) => suffix == "str",
                    None => style != ScalarStyle::Plain,
                };
                match &*text {
                    _ if quoted => Shape::Text(text),
                    "" | "~" | "null" | "Null" | "NULL" => Shape::Null,
                    _ => Shape::Plain(text),
                }
            }
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                loop {
                    match self.event()? {
                        Event::SequenceEnd => break Shape::List(items),
                        event => items.push(self.tree(event, depth + 1)?),
                    }
                }
            }
            Event::MappingStart(..) => Shape::Fields(self.fields(depth + 1)?),
            Event::Alias(id) => {
                let tree =
                    self.anchors.get(&id).ok_or_else(|| self.error("an alias refers to what contains it"))?;
                self.copied = self.charge(tree, depth)?;
                tree.shape.clone()
            }
            _ => return Err(self.error("a value is needed here")),
        };
        let tree = Tree { line, shape };
        if let Some(id) = anchor {
            self.copied = self.charge(&tree, depth)?;
            self.anchors.insert(id, tree.clone());
        }
        Ok(tree)
    }

    fn fields(&mut self, depth: usize) -> Result<Vec<(Cow<'a, str>, Tree<'a>)>, Error> {
        let (mut fields, mut merged) = (Vec::new(), Vec::new());
        loop {
            let event = self.event()?;
            if event == Event::MappingEnd {
                break;
            }
            let Tree { line, shape } = self.tree(event, depth)?;
            let is_merge = matches!(&shape, Shape::Plain(key) if key == "<<");
            let key = match shape {
                Shape::Plain(key) | Shape::Text(key) => key,
                Shape::Null => "null".into(),
                _ => return Err(self.error("a key must be text (if this is a template, render it first)")),
            };
            let event = self.event()?;
            let shape = if is_bulk(&key, depth, self.is_in_template)
                && matches!(event, Event::SequenceStart(..) | Event::MappingStart(..))
            {
                self.skip(event, depth)?;
                Shape::List(Vec::new())
            } else {
                let was_in_template = self.is_in_template;
                self.is_in_template |= key == "template";
                let tree = self.tree(event, depth);
                self.is_in_template = was_in_template;
                tree?.shape
            };
            match is_merge {
                true => merged.push(Tree { line, shape }),
                false => fields.push((key, Tree { line, shape })),
            }
        }
        if !merged.is_empty() {
            let mut keys: HashSet<_> = fields.iter().map(|(key, _)| key.clone()).collect();
            merged.into_iter().try_for_each(|tree| self.merge(tree, &mut fields, &mut keys))?;
        }
        Ok(fields)
    }

    /// A key that a mapping has already stays as it is.
    fn merge(
        &self,
        tree: Tree<'a>,
        fields: &mut Vec<(Cow<'a, str>, Tree<'a>)>,
        keys: &mut HashSet<Cow<'a, str>>,
    ) -> Result<(), Error> {
        if let Some((key, field)) = tree.repeated_key() {
            return Err(Error::new(self.file, field.line, format!("duplicate key {key:?}")));
        }
        match tree.shape {
            Shape::Fields(more) => {
                fields.extend(more.into_iter().filter(|(key, _)| keys.insert(key.clone())))
            }
            Shape::List(items) => items.into_iter().try_for_each(|item| self.merge(item, fields, keys))?,
            Shape::Null => {}
            _ => return Err(Error::new(self.file, tree.line, "`<<` needs a mapping, or a list of them")),
        }
        Ok(())
    }

    /// Passes over a value, apart from what has an anchor.
    fn skip(&mut self, mut event: Event<'a>, depth: usize) -> Result<(), Error> {
        let mut open = 0;
        loop {
            self.check_depth(depth + open)?;
            match event {
                _ if event.anchor_id().is_some() => drop(self.tree(event, depth + open)?),
                Event::SequenceStart(..) | Event::MappingStart(..) => open += 1,
                Event::SequenceEnd | Event::MappingEnd => open -= 1,
                _ => {}
            }
            if open == 0 {
                return Ok(());
            }
            event = self.event()?;
        }
    }

    /// The bytes that will have been copied once this tree is, to this depth.
    fn charge(&self, tree: &Tree<'_>, depth: usize) -> Result<usize, Error> {
        let (mut copied, mut open) = (self.copied, vec![(tree, depth)]);
        while let Some((tree, depth)) = open.pop() {
            self.check_depth(depth)?;
            copied += size_of::<Tree<'_>>() + tree.text().map_or(0, str::len);
            copied += tree.fields().iter().map(|(key, _)| size_of_val(key) + key.len()).sum::<usize>();
            open.extend(tree.children().map(|child| (child, depth + 1)));
        }
        if copied > MAX_ALIAS_BYTES {
            return Err(
                self.error(&format!("aliases expand past the limit of {} MiB", MAX_ALIAS_BYTES >> 20))
            );
        }
        Ok(copied)
    }
}
