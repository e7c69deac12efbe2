//! Hides known secrets in text that the engine passes on from plugins and clouds, which know of no sensitivity.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

pub const HIDDEN: &str = "(sensitive)";

/// Shorter texts occur by chance.
const SHORTEST_SECRET: usize = 6;
const SHORTEST_LINE: usize = 16;

#[derive(Clone, Default)]
pub struct Redactor {
    secrets: Vec<String>,
}

impl Redactor {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut redactor = Self::default();
        values.into_iter().for_each(|value| redactor.add(value));
        redactor
    }

    /// Takes every text within `value` as a secret, also as it looks when quoted, encoded or cut into lines.
    pub fn add(&mut self, value: &Value) {
        match value {
            Value::String(text) if text.len() >= SHORTEST_SECRET => {
                let quoted = value.to_string();
                self.secrets.extend([
                    text.clone(),
                    quoted[1..quoted.len() - 1].to_owned(),
                    BASE64_STANDARD.encode(text),
                ]);
                self.secrets
                    .extend(text.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE).map(String::from));
            }
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(entries) => entries.values().for_each(|entry| self.add(entry)),
            _ => {}
        }
    }

    pub fn redact(&self, text: &str) -> String {
        let mut found: Vec<_> = self.secrets.iter().filter(|secret| text.contains(*secret)).collect();
        found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        found.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }
}
