//! The values that `init` writes: the operator's answers, or else the schemas' defaults and examples.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use console::Style;
use dialoguer::Input;
use serde_json::Value;

use crate::cli::ui::{Text, wrapped};

pub const SSH_KEY: &str = "settings.sshPublicKey";
pub const SSH_ALLOW_LIST: &str = "settings.sshAllowList";
/// The answer that leaves an optional key out.
const NONE: &str = "none";

pub struct Interview {
    asks: bool,
    /// By key path, so that the masters and the workers share one question.
    answers: HashMap<String, Value>,
    /// What flags have answered, as it was typed.
    given: HashMap<&'static str, String>,
}

impl Interview {
    pub fn new(asks: bool, given: HashMap<&'static str, String>) -> Self {
        Self { asks, answers: HashMap::new(), given }
    }

    pub fn answer(&self, path: &str) -> Option<&Value> {
        self.answers.get(path)
    }

    /// A required value, and whether it is only the schema's example.
    pub fn value(&mut self, path: &str, schema: &Value) -> Result<(Value, bool)> {
        let example = schema["examples"].get(0).or(schema["enum"].get(0));
        if !self.answers.contains_key(path) {
            let value = self.inquire(path, schema, example.map(as_typed), |answer| read_key(path, answer, schema))?;
            let missing = || format!("the provider has no example for {path}. Run this on a terminal, to be asked.");
            self.answers.insert(path.to_owned(), value.or(example.cloned()).with_context(missing)?);
        }
        let value = self.answers[path].clone();
        let is_example = Some(&value) == example && (!self.asks || is_placeholder(path));
        Ok((value, is_example))
    }

    /// An optional value. `None` if nobody is asked, or the operator wants none.
    pub fn choice(&mut self, path: &str, schema: &Value) -> Result<Option<Value>> {
        let offer = match schema.get("default").map(as_typed).filter(|default| !default.is_empty()) {
            None if path == SSH_KEY => own_key(schema),
            default => default,
        };
        let parse = |answer: &str| (answer.trim() != NONE).then(|| read_key(path, answer, schema)).transpose();
        let value = self.inquire(path, schema, offer.or(Some(NONE.to_owned())), parse)?.flatten();
        self.answers.extend(value.clone().map(|value| (path.to_owned(), value)));
        Ok(value)
    }

    /// Asks until `parse` takes the answer. `None` if there is neither a flag nor anyone to ask.
    pub fn inquire<T>(
        &self,
        path: &str,
        schema: &Value,
        offer: Option<String>,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        if let Some(given) = self.given.get(path) {
            return parse(given).map(Some);
        }
        if !self.asks {
            return Ok(None);
        }
        let mut about = Text::of("");
        let width = console::Term::stderr().size().1.into();
        let paragraphs = schema["description"].as_str().unwrap_or_default().lines();
        paragraphs.flat_map(|text| wrapped(text, width)).for_each(|line| about.styled(Style::new().dim(), line));
        about.say();
        let input = Input::new().with_prompt(path).validate_with(|answer: &String| parse(answer).map(drop));
        parse(&offer.into_iter().fold(input, Input::default).interact_text()?).map(Some)
    }
}

/// An operator may well want the example's region, but nobody has the example's image or address.
pub fn is_placeholder(path: &str) -> bool {
    let key = path.rsplit('.').next().unwrap_or_default().to_lowercase();
    key.starts_with("ami") || key.contains("image") || path == SSH_ALLOW_LIST
}

/// The first of the operator's usual public keys that the provider takes.
fn own_key(schema: &Value) -> Option<String> {
    let mut usual = ["ed25519", "ecdsa", "rsa"].into_iter().map(|kind| format!("~/.ssh/id_{kind}.pub"));
    usual.find(|path| read_key(SSH_KEY, path, schema).is_ok())
}

/// As [`read`], but an SSH key may be given by its file.
fn read_key(path: &str, answer: &str, schema: &Value) -> Result<Value> {
    let answer = answer.trim();
    if path != SSH_KEY || answer.starts_with("ssh-") || answer.starts_with("ecdsa-") {
        return read(answer, schema);
    }
    let file = crate::config::resolve(Path::new(answer), Path::new("."));
    let key = std::fs::read_to_string(file).map_err(|error| anyhow!("can't read the SSH key {answer}: {error}"))?;
    ensure!(!key.contains("PRIVATE KEY"), "{answer} is a private key. Give the public one, whose name ends in .pub.");
    read(&key, schema).map_err(|_| anyhow!("{answer} holds no public key of a kind that this provider takes"))
}

fn as_typed(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_typed).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// What was typed, as a value that the schema accepts. A list has commas or spaces between its items.
pub fn read(answer: &str, schema: &Value) -> Result<Value> {
    let value = match schema["type"].as_str() {
        Some("array") => {
            let items = answer.split([',', ' ']).filter(|item| !item.is_empty());
            let any = Value::Bool(true);
            items.map(|item| read(item, schema.get("items").unwrap_or(&any))).collect::<Result<_>>()?
        }
        Some("string") | None => Value::from(answer.trim()),
        Some(_) => serde_yaml::from_str(answer)?,
    };
    // A part of a schema that refers to another can't be checked alone; the whole file is, in the end.
    if let Ok(validator) = crate::config::validator(schema) {
        validator.validate(&value).map_err(|error| anyhow!("{error}"))?;
    }
    Ok(value)
}
