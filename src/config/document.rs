//! YAML files as JSON values that remember their file and line.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Map, Value};
use serde_yaml::Value as Yaml;

use super::outline::{MOST_BYTES, Outline};
use super::problem::{Mistake, Problem, child, key_path};
use crate::error::fail;

const LARGEST_FILE: u64 = 1 << 20;

pub(super) struct Document {
    pub value: Value,
    pub problems: Vec<Problem>,
    /// The files that it is merged from, in order.
    pub layers: Vec<Layer>,
    /// The values that later files have given, by their pointer.
    pub origins: HashMap<String, Origin>,
    /// How many bytes `!file` has brought in.
    included: usize,
}

pub(super) struct Layer {
    /// How messages name the file.
    name: String,
    dir: PathBuf,
    /// Added to any error.
    hint: String,
    pub outline: Outline,
}

/// A place in one of the files.
#[derive(Clone)]
pub(super) struct Origin {
    pub layer: usize,
    pub pointer: String,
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
        let outline = Outline::read(text, name).map_err(|mistake| anyhow!("{mistake}{hint}"))?;
        let mut documents = serde_yaml::Deserializer::from_str(text).map(Yaml::deserialize);
        let Some(yaml) = documents.find(|document| !matches!(document, Ok(Yaml::Null))) else {
            bail!("{name} is empty. `hullctl init` writes a file to start from.");
        };
        let yaml = yaml.with_context(|| format!("{name} is not valid YAML"))?;
        let layers = vec![Layer { name: name.to_owned(), dir: dir.to_owned(), hint, outline }];
        let mut document =
            Self { value: Value::Null, problems: Vec::new(), layers, origins: HashMap::new(), included: 0 };
        document.value = document.convert(yaml, "", dir);
        document.problems.iter_mut().for_each(|problem| problem.layer = Some(0));
        Ok(document)
    }

    /// Where a value was given: by the last file that gave it or a value around it.
    fn origin(&self, pointer: &str) -> Origin {
        let ends = pointer.match_indices('/').map(|(end, _)| end).chain([pointer.len()]);
        let around = ends.filter_map(|end| Some((self.origins.get(&pointer[..end])?, &pointer[end..])));
        match around.max_by_key(|(origin, _)| origin.layer) {
            Some((origin, rest)) => Origin { layer: origin.layer, pointer: format!("{}{rest}", origin.pointer) },
            None => Origin { layer: 0, pointer: pointer.to_owned() },
        }
    }

    /// The folder of the file that gave a value.
    pub fn dir_of(&self, pointer: &str) -> &Path {
        &self.layers[self.origin(pointer).layer].dir
    }

    /// An unquoted value as it was typed.
    pub fn typed(&self, pointer: &str) -> Option<&str> {
        let origin = self.origin(pointer);
        self.layers[origin.layer].outline.typed(&origin.pointer)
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
        let lines: Vec<_> = all.iter().take(LISTED).map(Mistake::to_string).collect();
        if !lines.is_empty() {
            let at_fault = self.layers.iter().filter(|layer| Some(&layer.name) == all[0].file.as_ref());
            let hint: String = at_fault.map(|layer| layer.hint.as_str()).collect();
            fail!(InvalidInput, "{}{more}{hint}", lines.join("\n"));
        }
        Ok(())
    }

    /// Every problem so far, in the files' order.
    pub fn mistakes(&self) -> Vec<Mistake> {
        let placed = self.problems.iter().map(|Problem { layer, pointer, message }| {
            let Origin { layer, pointer } =
                layer.map_or_else(|| self.origin(pointer), |layer| Origin { layer, pointer: pointer.clone() });
            let Layer { name, outline, .. } = &self.layers[layer];
            let (line, path) = (Some(outline.line(&pointer)), (!pointer.is_empty()).then(|| key_path(&pointer)));
            (layer, Mistake { file: Some(name.clone()), line, path, message: message.clone() })
        });
        placed.collect::<BTreeSet<_>>().into_iter().map(|(_, mistake)| mistake).collect()
    }

    fn include(&mut self, path: &Path) -> Result<String> {
        // The first one past the limit has been reported.
        if self.included > MOST_BYTES {
            return Ok(String::new());
        }
        let text = read_file(path)?;
        self.included += text.len();
        if self.included > MOST_BYTES {
            bail!("with this one, the file's `!file`s together pass the limit of {} MiB", MOST_BYTES >> 20);
        }
        Ok(text)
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
                    Some(path) if tagged.tag == "file" => self.include(&dir.join(path)),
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
