//! A first pass over YAML text: where each value stands, how it was written, and whether the text is within limits.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow, bail};
use saphyr_parser::{Event, Parser, ScalarStyle};

use super::problem::{Mistake, child};

const DEEPEST: usize = 32;
/// Counted with every alias expanded.
const MOST_VALUES: usize = 500_000;
pub(super) const MOST_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Outline {
    lines: HashMap<String, usize>,
    /// Unquoted values as they were typed.
    typed: HashMap<String, String>,
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

struct Collection {
    pointer: String,
    anchor: usize,
    size_before: Size,
    position: Position,
}

enum Position {
    Item(usize),
    Mapping { keys: HashSet<String>, key: Option<String> },
}

#[derive(Default)]
struct Reader {
    outline: Outline,
    open: Vec<Collection>,
    anchors: HashMap<usize, Size>,
    size: Size,
    has_content: bool,
}

impl Outline {
    pub fn read(text: &str, name: &str) -> Result<Self, Mistake> {
        let at = |line, message| Mistake { file: Some(name.to_owned()), line: Some(line), path: None, message };
        let mut reader = Reader::default();
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| match (error.marker().line(), error.info()) {
                // The parser looks ahead, and so meets its own limit first.
                (line, "recursion limit exceeded") => at(line, too_deep()),
                (line, why) => at(line, format!("this is not valid YAML: {why}. Check the indentation and quotes.")),
            })?;
            reader.take(event, span.start.line()).map_err(|error| at(span.start.line(), error.to_string()))?;
        }
        Ok(reader.outline)
    }

    /// The line of a value, or of the nearest one around it if it is missing or came through an alias.
    pub fn line(&self, pointer: &str) -> usize {
        let around = || pointer.rsplit_once('/').map_or(1, |(parent, _)| self.line(parent));
        self.lines.get(pointer).copied().unwrap_or_else(around)
    }

    pub fn typed(&self, pointer: &str) -> Option<&str> {
        self.typed.get(pointer).map(String::as_str)
    }
}

fn too_deep() -> String {
    format!("values are nested more than {DEEPEST} deep, which is the limit")
}

impl Reader {
    fn take(&mut self, event: Event, line: usize) -> Result<()> {
        match event {
            Event::Scalar(text, style, anchor, _) => self.scalar(&text, style, anchor, line)?,
            Event::Alias(anchor) => {
                self.next_pointer(line)?;
                let Some(&size) = self.anchors.get(&anchor) else { bail!("an alias stands within its own anchor") };
                self.grow(size)?;
            }
            Event::SequenceStart(anchor, _) => self.begin(anchor, Position::Item(0), line)?,
            Event::MappingStart(anchor, _) => {
                self.begin(anchor, Position::Mapping { keys: HashSet::new(), key: None }, line)?
            }
            Event::SequenceEnd | Event::MappingEnd => {
                if let Some(Collection { anchor, size_before: before, .. }) = self.open.pop() {
                    let size = Size { values: self.size.values - before.values, bytes: self.size.bytes - before.bytes };
                    self.anchors.insert(anchor, size);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn scalar(&mut self, text: &str, style: ScalarStyle, anchor: usize, line: usize) -> Result<()> {
        let size = Size { values: 1, bytes: text.len() };
        self.anchors.insert(anchor, size);
        match self.open.last_mut() {
            Some(Collection { pointer, position: Position::Mapping { keys, key: key @ None }, .. }) => {
                if !keys.insert(text.to_owned()) {
                    let first = self.outline.line(&child(pointer, text));
                    bail!("duplicate key `{text}`, which line {first} has already. Keep one of the two.");
                }
                self.outline.lines.insert(child(pointer, text), line);
                *key = Some(text.to_owned());
            }
            Some(_) => {
                let pointer = self.next_pointer(line)?;
                if style == ScalarStyle::Plain {
                    self.outline.typed.insert(pointer, text.to_owned());
                }
            }
            None => {}
        }
        self.grow(size)
    }

    fn begin(&mut self, anchor: usize, position: Position, line: usize) -> Result<()> {
        if self.open.is_empty() && std::mem::replace(&mut self.has_content, true) {
            bail!("a second document begins here. Keep one document to a file.");
        }
        if self.open.len() >= DEEPEST {
            bail!(too_deep());
        }
        let pointer = self.next_pointer(line)?;
        self.open.push(Collection { pointer, anchor, size_before: self.size, position });
        self.grow(Size { values: 1, bytes: 0 })
    }

    fn next_pointer(&mut self, line: usize) -> Result<String> {
        let pointer = match self.open.last_mut() {
            None => String::new(),
            Some(Collection { pointer, position: Position::Item(next), .. }) => {
                child(pointer, std::mem::replace(next, *next + 1))
            }
            Some(Collection { pointer, position: Position::Mapping { key, .. }, .. }) => child(
                pointer,
                key.take().ok_or_else(|| anyhow!("a key must be plain text. Put quotes around `{{{{ }}}}`."))?,
            ),
        };
        self.outline.lines.entry(pointer.clone()).or_insert(line);
        Ok(pointer)
    }

    fn grow(&mut self, by: Size) -> Result<()> {
        self.size = Size { values: self.size.values + by.values, bytes: self.size.bytes + by.bytes };
        if self.size.values > MOST_VALUES || self.size.bytes > MOST_BYTES {
            bail!(
                "with its aliases expanded the file passes the limit of {MOST_VALUES} values or {} MiB",
                MOST_BYTES >> 20
            );
        }
        Ok(())
    }
}
