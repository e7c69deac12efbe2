//! Values that have no default: the operator's answers, or else the schemas' examples.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use console::Style;
use dialoguer::Input;
use serde_json::Value;

use crate::cli::ui::{Text, wrapped};

pub struct Interview {
    asks: bool,
    /// By key path, so that the masters and the workers share one question.
    answers: HashMap<String, Value>,
}

impl Interview {
    pub fn new(asks: bool) -> Self {
        Self { asks, answers: HashMap::new() }
    }

    pub fn answer(&self, path: &str) -> Option<&Value> {
        self.answers.get(path)
    }

    /// The value, and whether it is only the schema's example.
    pub fn value(&mut self, path: &str, schema: &Value) -> Result<(Value, bool)> {
        let example = schema["examples"].get(0).or(schema["enum"].get(0));
        if !self.answers.contains_key(path) {
            let value = if self.asks { Some(ask(path, schema, example)?) } else { example.cloned() };
            let missing = || format!("the provider has no example for {path}. Run this on a terminal, to be asked.");
            self.answers.insert(path.to_owned(), value.with_context(missing)?);
        }
        let value = self.answers[path].clone();
        let is_example = !self.asks && Some(&value) == example;
        Ok((value, is_example))
    }
}

fn ask(path: &str, schema: &Value, example: Option<&Value>) -> Result<Value> {
    let mut about = Text::of("");
    let width = console::Term::stderr().size().1.into();
    wrapped(schema["description"].as_str().unwrap_or_default(), width)
        .into_iter()
        .for_each(|line| about.styled(Style::new().dim(), line));
    about.say();
    let input = Input::new().with_prompt(path).validate_with(|answer: &String| read(answer, schema).map(drop));
    let input = example.map(as_typed).into_iter().fold(input, Input::default);
    read(&input.interact_text()?, schema)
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
    if let Ok(validator) = jsonschema::validator_for(schema) {
        validator.validate(&value).map_err(|error| anyhow!("{error}"))?;
    }
    Ok(value)
}
