//! Hides known secrets in text that the engine passes on from plugins and clouds, which know of no sensitivity.

use std::io::Write;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use regex::Regex;
use serde_json::Value;

pub const HIDDEN: &str = "(sensitive)";

/// Shorter texts occur by chance.
const SHORTEST_SECRET: usize = 6;
const SHORTEST_LINE: usize = 16;

#[derive(Clone, Default)]
pub struct Redactor {
    secrets: Vec<String>,
    /// The secret maps and long numbers, of which no text tells.
    values: Vec<Value>,
}

impl Redactor {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut redactor = Self::default();
        values.into_iter().for_each(|value| redactor.add(value));
        redactor
    }

    /// Takes every text within `value` as a secret, also as it looks when quoted, encoded or cut into lines,
    /// and the tokens and passwords within it.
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
                self.secrets.extend(secrets_within(text).map(String::from));
            }
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(entries) if !entries.is_empty() => {
                self.values.push(value.clone());
                entries.values().for_each(|entry| self.add(entry));
            }
            Value::Number(number) if number.to_string().len() >= SHORTEST_SECRET => self.values.push(value.clone()),
            _ => {}
        }
    }

    /// Whether this is a secret, or a text that holds one.
    pub(super) fn hides(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => self.secrets.iter().any(|secret| text.contains(secret)),
            other => self.values.contains(other),
        }
    }

    pub fn redact(&self, text: &str) -> String {
        let mut found: Vec<_> = self.secrets.iter().filter(|secret| text.contains(*secret)).collect();
        found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        found.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }

    /// For a text that is too long to hold.
    pub(super) fn writing_to<'a>(&'a self, out: &'a mut dyn Write) -> Redacting<'a> {
        let longest = self.secrets.iter().map(String::len).max().unwrap_or(0);
        Redacting { redactor: self, out, longest, waiting: String::new(), written: Ok(()) }
    }
}

/// A cloud config is a secret for the sake of a few words in it, such as the join token, which an error may quote alone.
fn secrets_within(text: &str) -> impl Iterator<Item = &str> {
    static LONG_WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new("([A-Za-z0-9]{32,})").expect("it is valid"));
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        let name = "(?i-u:password|passwd|passphrase|secret|token|[_-]key)";
        Regex::new(&format!(r#"{name}["']? *[:=] *["']?([A-Za-z0-9][!#-&(-+\--:<-~]{{7,}})"#)).expect("it is valid")
    });
    [&*LONG_WORD, &*NAMED]
        .into_iter()
        .flat_map(|pattern| pattern.captures_iter(text))
        .map(|found| found.extract::<1>().1[0])
}

/// Holds back the end of what it is given, which may be the beginning of a secret.
pub(super) struct Redacting<'a> {
    redactor: &'a Redactor,
    out: &'a mut dyn Write,
    longest: usize,
    waiting: String,
    written: std::io::Result<()>,
}

impl Redacting<'_> {
    pub fn push(&mut self, text: &str) {
        self.waiting += text;
        if self.waiting.len() > 2 * self.longest + (256 << 10) {
            self.write_all_but(self.longest);
        }
    }

    pub fn finish(mut self) -> std::io::Result<()> {
        self.write_all_but(0);
        self.written
    }

    fn write_all_but(&mut self, held_back: usize) {
        let mut text = self.redactor.redact(&self.waiting);
        self.waiting = text.split_off(text.floor_char_boundary(text.len().saturating_sub(held_back)));
        if self.written.is_ok() {
            self.written = self.out.write_all(text.as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_tokens_and_passwords_within_a_secret_are_hidden_and_its_other_words_are_not() {
        let token = "0123456789abcdef".repeat(4);
        let config =
            format!("runcmd: [join {token} --zone eu-central-1a]\nDB_PASSWORD='hunter2-é'\napi_key: s3cr3t/x+y, z");
        let redacted = Redactor::new([&json!(config)]).redact(&format!("{token} hunter2- s3cr3t/x+y eu-central-1a"));
        assert_eq!(redacted, "(sensitive) (sensitive) (sensitive) eu-central-1a");
    }

    #[test]
    fn a_secret_is_found_across_the_pieces_of_a_long_text() {
        let (redactor, mut out) = (Redactor::new([&json!("the-canary")]), Vec::new());
        let mut writer = redactor.writing_to(&mut out);
        (0..100_000).for_each(|_| writer.push("nary, é the-ca"));
        writer.finish().unwrap();
        assert!(out == format!("nary, é {}the-ca", "(sensitive), é ".repeat(99_999)).into_bytes());
    }
}
