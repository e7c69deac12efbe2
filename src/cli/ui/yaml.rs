//! YAML that every reader takes alike. `serde_yaml` leaves `no` and `1:2` bare, which Ansible reads as false and 62.

use serde_json::Value;

/// On one line.
pub fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => string(text),
        Value::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        other => other.to_string(),
    }
}

pub fn string(text: &str) -> String {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "._/-".contains(letter))
        && !WORDS.contains(&text.to_lowercase().as_str());
    if is_plain { text.to_owned() } else { Value::from(text).to_string() }
}

/// A mapping, with a line for each key.
pub fn block(mapping: &Value, indent: usize) -> String {
    let entries = mapping.as_object().into_iter().flatten().map(|(key, value)| {
        let key = format!("{:indent$}{}:", "", string(key));
        match value {
            Value::Null => format!("{key}\n"),
            Value::Object(inner) if !inner.is_empty() => format!("{key}\n{}", block(value, indent + 2)),
            _ => format!("{key} {}\n", inline(value)),
        }
    });
    entries.collect()
}
