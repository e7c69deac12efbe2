//! Holds a part of a document to a JSON Schema, and says in plain words where it differs.

use std::net::Ipv4Addr;

use anyhow::{Result, anyhow};
use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use super::document::Document;
use super::problem::{Problem, child, suggestion};

pub(super) struct Schema {
    pub json: Value,
    validator: Validator,
}

/// It knows `format: cidr`.
pub(crate) fn validator(schema: &Value) -> Result<Validator> {
    let options = jsonschema::options().with_format("cidr", is_cidr).should_validate_formats(true);
    options.build(schema).map_err(|error| anyhow!("this is not a valid JSON Schema: {error}"))
}

impl Schema {
    pub fn new(json: Value) -> Result<Self> {
        Ok(Self { validator: validator(&json)?, json })
    }

    /// Fills in defaults, drops empty sections, reads quoted numbers, and notes what then doesn't fit.
    pub fn conform(&self, document: &mut Document, pointer: &str) {
        let Some(value) = document.value.pointer_mut(pointer) else { return };
        normalise(&self.json, value);
        let value = value.clone();
        let problems: Vec<_> =
            self.validator.iter_errors(&value).flat_map(|error| self.explain(&error, pointer, document)).collect();
        document.problems.extend(problems);
    }

    fn explain(&self, error: &ValidationError, root: &str, document: &Document) -> Vec<Problem> {
        let pointer = format!("{root}{}", error.instance_path());
        let keyword_path = error.schema_path().to_string();
        let schema =
            keyword_path.rsplit_once('/').and_then(|(path, _)| self.json.pointer(path)).unwrap_or(&Value::Null);
        let value = error.instance().as_ref();
        let message = match error.kind() {
            Kind::AdditionalProperties { unexpected } => {
                let valid = || schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
                let unknown = |key: &String| {
                    Problem::new(child(&pointer, key), format!("unknown key. {}", suggestion(key, valid())))
                };
                return unexpected.iter().map(unknown).collect();
            }
            Kind::Required { property } => {
                let key = property.as_str().unwrap_or_default();
                return vec![Problem::new(child(&pointer, key), described("is required.", &schema["properties"][key]))];
            }
            Kind::Type { .. } if allows(schema, "string") && (value.is_number() || value.is_boolean()) => {
                let typed = document.typed(&pointer).map_or_else(|| value.to_string(), str::to_owned);
                format!("{typed} is read as {}, and text is needed here. Quote it: \"{typed}\"", noun(type_of(value)))
            }
            Kind::Type { .. } => {
                let wanted: Vec<_> = types(schema).filter(|name| *name != "null").map(noun).collect();
                let found =
                    if value.is_array() || value.is_object() { noun(type_of(value)).into() } else { brief(value) };
                format!("must be {}, not {found}", wanted.join(" or "))
            }
            Kind::Enum { options } => {
                let valid = options.as_array().into_iter().flatten().map(plain);
                format!("{} is not allowed. {}", brief(value), suggestion(&plain(value), valid))
            }
            Kind::Format { format } if format == "cidr" => {
                format!("{} is not a CIDR such as 10.0.0.0/16", brief(value))
            }
            Kind::Pattern { pattern } => described(&format!("{} doesn't match {pattern}.", brief(value)), schema),
            Kind::FalseSchema => "is not allowed here, as with this layout. Remove it.".to_owned(),
            _ => error.masked_with(brief(value)).to_string(),
        };
        vec![Problem::new(pointer, message)]
    }
}

/// Where no schema says that a number is meant, one that reading would alter, such as 1.30, is ambiguous.
pub(super) fn note_altered_numbers(document: &mut Document, root: &str, schema: Option<&Schema>) {
    let schema = schema.map_or(&Value::Null, |schema| &schema.json);
    let problems = document.value.pointer(root).map(|value| altered_numbers(document, root, value, schema));
    document.problems.extend(problems.unwrap_or_default());
}

fn altered_numbers(document: &Document, pointer: &str, value: &Value, schema: &Value) -> Vec<Problem> {
    let within = |step: &str, value| altered_numbers(document, &child(pointer, step), value, part(schema, step));
    match value {
        Value::Object(entries) => entries.iter().flat_map(|(key, entry)| within(key, entry)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(index, item)| within(&index.to_string(), item)).collect()
        }
        Value::Number(number) if number.is_f64() && schema.get("type").is_none() => {
            let read = number.as_f64().unwrap_or_default().to_string();
            let altered = document.typed(pointer).filter(|typed| *typed != read);
            let explain =
                |typed| format!("{typed} would be read as the number {read}. Write {read}, or quote it: \"{typed}\"");
            altered.map(|typed| Problem::new(pointer, explain(typed))).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

/// The schema of a key or an item.
fn part<'a>(schema: &'a Value, step: &str) -> &'a Value {
    let parts = [&schema["properties"][step], &schema["additionalProperties"], &schema["items"]];
    parts.into_iter().find(|part| part.is_object()).unwrap_or(&Value::Null)
}

pub(super) fn normalise(schema: &Value, value: &mut Value) {
    match value {
        Value::Object(entries) => {
            for (key, property) in schema["properties"].as_object().into_iter().flatten() {
                if entries.get(key).is_none_or(Value::is_null) {
                    match property.get("default").filter(|default| !default.is_null()) {
                        Some(default) => entries.insert(key.clone(), default.clone()),
                        None => entries.shift_remove(key),
                    };
                }
            }
            entries.iter_mut().for_each(|(key, entry)| normalise(part(schema, key), entry));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| normalise(&schema["items"], item)),
        Value::String(text) if !allows(schema, "string") => {
            if let Ok(read) = serde_json::from_str::<Value>(text)
                && (read.is_number() || read.is_boolean())
                && (allows(schema, type_of(&read)) || read.is_u64() && allows(schema, "integer"))
            {
                *value = read;
            }
        }
        _ => {}
    }
}

fn types(schema: &Value) -> impl Iterator<Item = &str> {
    schema["type"]
        .as_array()
        .map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str)
}

fn allows(schema: &Value, name: &str) -> bool {
    types(schema).any(|allowed| allowed == name)
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn noun(name: &str) -> &'static str {
    match name {
        "boolean" => "true or false",
        "integer" => "a whole number",
        "number" => "a number",
        "string" => "text",
        "array" => "a list",
        "object" => "a mapping of keys to values",
        _ => "empty",
    }
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A long value may be a file's content, and is not to be printed. Nor is a secret key.
fn brief(value: &Value) -> String {
    let may_be_shown = |text: &String| text.len() <= 80 && !crate::encryption::has_secret_key(text);
    Some(value.to_string()).filter(may_be_shown).unwrap_or_else(|| "the value".to_owned())
}

fn described(message: &str, schema: &Value) -> String {
    format!("{message} {}", schema["description"].as_str().unwrap_or_default().replace('\n', " ")).trim_end().to_owned()
}

/// An IPv4 network, with no bits set beyond its length.
fn is_cidr(text: &str) -> bool {
    let parsed = text
        .split_once('/')
        .and_then(|(address, length)| address.parse::<Ipv4Addr>().ok().zip(length.parse::<u32>().ok()));
    parsed.is_some_and(|(address, length)| length <= 32 && address.to_bits().checked_shl(length).unwrap_or(0) == 0)
}
