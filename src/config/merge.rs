//! Laying one document over another.

use std::collections::HashMap;

use serde_json::Value;

use super::document::{Document, Origin};
use super::problem::{Problem, child};

/// What becomes of a list that both documents have.
#[derive(Clone, Copy)]
pub(super) enum Lists {
    Replace,
    /// Items with the same `name` are merged, and the others are added.
    ByName,
    /// Items that are not there yet are added.
    Add,
}

/// Chooses by a list's JSON pointer.
pub(super) type ListRule = fn(&str) -> Lists;

impl Document {
    /// Merges mappings key by key. `null` removes a key, a key with nothing after it changes nothing, and any other
    /// value takes the earlier one's place. `later` is a single file's.
    pub fn merge(&mut self, mut later: Self, rule: ListRule) {
        let layer = self.layers.len();
        let (mut merged, value) = (self.value.take(), later.value.take());
        self.layers.append(&mut later.layers);
        self.problems.extend(later.problems.into_iter().map(|problem| Problem { layer: Some(layer), ..problem }));
        Merge { document: self, layer, rule }.value(&mut merged, "", value, "");
        self.value = merged;
    }
}

struct Merge<'a> {
    document: &'a mut Document,
    layer: usize,
    rule: ListRule,
}

impl Merge<'_> {
    /// `at` points into the result, and `from` into the later file.
    fn value(&mut self, earlier: &mut Value, at: &str, later: Value, from: &str) {
        match (earlier, later, (self.rule)(at)) {
            (Value::Object(entries), Value::Object(later), _) => {
                for (key, value) in later {
                    let (at, from) = (child(at, &key), child(from, &key));
                    if !value.is_null() {
                        // Into an empty mapping, so that a `null` within it removes nothing rather than stays.
                        let is_new_mapping = value.is_object() && !entries.contains_key(&key);
                        if is_new_mapping {
                            self.note_origin(&at, &from);
                        }
                        let blank = if is_new_mapping { Value::Object(Default::default()) } else { Value::Null };
                        self.value(entries.entry(key).or_insert(blank), &at, value, &from);
                    } else if self.document.layers[self.layer].outline.typed(&from) != Some("") {
                        entries.shift_remove(&key);
                        self.note_origin(&at, &from);
                    } else if !entries.contains_key(&key) {
                        // It may be misspelt.
                        entries.insert(key, value);
                        self.note_origin(&at, &from);
                    }
                }
            }
            (Value::Array(items), Value::Array(later), Lists::ByName) => {
                let name = |item: &Value| item["name"].as_str().map(str::to_owned);
                let mut places: HashMap<_, _> =
                    items.iter().enumerate().filter_map(|(place, item)| Some((name(item)?, place))).collect();
                for (index, item) in later.into_iter().enumerate() {
                    // A name's second use within one file is added, and then reported as a duplicate.
                    let place = name(&item).and_then(|name| places.remove(&name)).unwrap_or_else(|| {
                        items.push(Value::Null);
                        items.len() - 1
                    });
                    self.value(&mut items[place], &child(at, place), item, &child(from, index));
                }
            }
            (Value::Array(items), Value::Array(later), Lists::Add) => {
                for (index, item) in later.into_iter().enumerate() {
                    if !items.contains(&item) {
                        self.note_origin(&child(at, items.len()), &child(from, index));
                        items.push(item);
                    }
                }
            }
            (earlier, later, _) => {
                *earlier = later;
                self.note_origin(at, from);
            }
        }
    }

    fn note_origin(&mut self, at: &str, from: &str) {
        self.document.origins.insert(at.to_owned(), Origin { layer: self.layer, pointer: from.to_owned() });
    }
}
