//! A YAML file as JSON values that remember their lines.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Map, Value};
use serde_yaml::Value as Yaml;

use super::outline::Outline;
use super::problem::{Mistake, Problem, child, key_path};
use crate::error::fail;

const LARGEST_FILE: u64 = 1 << 20;

pub(super) struct Document {
    /// How messages name the file.
    name: String,
    /// Added to any error.
    hint: String,
    pub value: Value,
    pub outline: Outline,
    pub problems: Vec<Problem>,
}

/// Reads UTF-8 text, without the byte-order mark and carriage returns that Windows adds.
pub fn read_text(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        bail!("it is larger than the limit of {} MiB", LARGEST_FILE >> 20);
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.context("it is not UTF-8 text. Save it as UTF-8, not as UTF-16 or in a Windows code page")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

impl Document {
    /// `!file` paths are relative to `dir`.
    pub fn parse(text: &str, name: &str, dir: &Path) -> Result<Self> {
        let hint = invisible_hint(text);
        let outline = Outline::read(text).map_err(|mistake| anyhow!("{}{hint}", mistake.in_file(name)))?;
        let mut documents = serde_yaml::Deserializer::from_str(text).map(Yaml::deserialize);
        let Some(yaml) = documents.find(|document| !matches!(document, Ok(Yaml::Null))) else {
            bail!("{name} is empty. `hullctl init` writes a file to start from.");
        };
        let yaml = yaml.with_context(|| format!("{name} is not valid YAML"))?;
        let mut document = Self { name: name.to_owned(), hint, value: Value::Null, outline, problems: Vec::new() };
        document.value = document.convert(yaml, "", dir);
        Ok(document)
    }

    pub fn add(&mut self, pointer: impl Into<String>, message: impl Into<String>) {
        self.problems.push(Problem::new(pointer, message));
    }

    pub fn is_sound(&self, pointer: &str) -> bool {
        !self.problems.iter().any(|problem| problem.is_within(pointer))
    }

    /// Fails with every problem so far, one to a line.
    pub fn finish(&self) -> Result<()> {
        const LISTED: usize = 50;
        let all = self.mistakes();
        let more = if all.len() > LISTED { format!("\n... and {} more", all.len() - LISTED) } else { String::new() };
        let lines: Vec<_> = all.iter().take(LISTED).map(|mistake| mistake.in_file(&self.name)).collect();
        if !lines.is_empty() {
            fail!(InvalidInput, "{}{more}{}", lines.join("\n"), self.hint);
        }
        Ok(())
    }

    /// Every problem so far, in the file's order.
    pub fn mistakes(&self) -> Vec<Mistake> {
        let placed = self.problems.iter().map(|Problem { pointer, message }| Mistake {
            line: Some(self.outline.line(pointer)),
            path: (!pointer.is_empty()).then(|| key_path(pointer)),
            message: message.clone(),
        });
        placed.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn convert(&mut self, yaml: Yaml, pointer: &str, dir: &Path) -> Value {
        match yaml {
            Yaml::Sequence(items) => items
                .into_iter()
                .enumerate()
                .map(|(index, item)| self.convert(item, &child(pointer, index), dir))
                .collect(),
            Yaml::Mapping(entries) => Value::Object(self.convert_mapping(entries, pointer, dir)),
            Yaml::Tagged(tagged) => {
                let text = match tagged.value.as_str() {
                    Some(path) if tagged.tag == "file" => read_file(&dir.join(path)),
                    _ => Err(anyhow!("unknown tag {}. The only one is `!file PATH`.", tagged.tag)),
                };
                Value::String(text.map_err(|error| self.add(pointer, format!("{error:#}"))).unwrap_or_default())
            }
            // JSON has no such number, and a null in its place would mean the default.
            Yaml::Number(number) if !number.is_finite() => {
                self.add(pointer, format!("{number} is no finite number. Give one, or quote it if it is text."));
                Value::Null
            }
            scalar => serde_json::to_value(scalar).unwrap_or_default(),
        }
    }

    /// Merge keys are resolved here, innermost first, since serde_yaml leaves a merge within a merged mapping.
    fn convert_mapping(&mut self, mut entries: serde_yaml::Mapping, pointer: &str, dir: &Path) -> Map<String, Value> {
        let merged = match entries.shift_remove("<<") {
            Some(Yaml::Sequence(sources)) => sources,
            source => source.into_iter().collect(),
        };
        let mut map = Map::new();
        for source in merged.into_iter().rev() {
            match source {
                Yaml::Mapping(source) => map.extend(self.convert_mapping(source, pointer, dir)),
                _ => self.add(child(pointer, "<<"), "only a mapping can be merged"),
            }
        }
        for (key, value) in entries {
            let key = key.as_str().map_or_else(|| serde_json::to_string(&key).unwrap_or_default(), str::to_owned);
            let value = self.convert(value, &child(pointer, &key), dir);
            map.insert(key, value);
        }
        map
    }
}

/// Text that was pasted from a web page or a chat breaks in ways that nobody can see.
fn invisible_hint(text: &str) -> String {
    let line = text.lines().position(|line| line.contains(['\u{a0}', '\u{200b}', '\u{202f}', '\u{3000}']));
    line.map(|line| format!("\nLine {} has a no-break or invisible space. Retype it with plain spaces.", line + 1))
        .unwrap_or_default()
}

pub(super) fn read_file(path: &Path) -> Result<String> {
    let text = std::fs::File::open(path).map_err(anyhow::Error::from).and_then(read_text);
    text.with_context(|| format!("can't read {}", path.display()))
}
