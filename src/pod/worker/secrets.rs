//! What the worker must not print. The contract doesn't say which variables are secret, so all of them are.

use std::ffi::OsString;

use serde_json::{Value, json};

use crate::engine::{Redactor, State};

const CREDENTIAL_WORDS: [&str; 4] = ["PASSWORD", "SECRET", "TOKEN", "CREDENTIALS"];

pub fn redactor(tfvars: &[u8], environment: impl Iterator<Item = (OsString, OsString)>, state: &State) -> Redactor {
    let mut redactor = Redactor::new(&state.sensitive_values());
    redactor.add(&values(&String::from_utf8_lossy(tfvars)));
    for (name, value) in environment {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        if name.starts_with("TF_VAR_") || CREDENTIAL_WORDS.iter().any(|word| name.contains(word)) {
            redactor.add(&json!(value));
            if value.trim_start().starts_with(['[', '{']) {
                redactor.add(&values(&format!("value = {value}")));
            }
        }
    }
    redactor
}

/// In a text that doesn't parse, any word may be a value.
fn values(text: &str) -> Value {
    hcl::from_str(text).unwrap_or_else(|_| {
        let words = text.split(|c: char| c.is_whitespace() || "\"=,[]{}".contains(c));
        text.split('"').map(str::trim).chain(words).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(tfvars: &str, environment: &[(&str, &str)], text: &str) -> String {
        let environment = environment.iter().map(|(name, value)| (name.into(), value.into()));
        redactor(tfvars.as_bytes(), environment, &State::blank()).redact(text)
    }

    #[test]
    fn values_are_hidden_at_any_depth_and_names_are_not() {
        let tfvars = "cloud = { passwords = [\"canary\\\"1\"] }\nkey = <<-END\n  a line of a private key\nEND\n";
        let text = redact(tfvars, &[], "passwords canary\"1 a line of a private key");
        assert_eq!(text, "passwords (sensitive) (sensitive)");
    }

    #[test]
    fn a_broken_file_still_hides_its_values() {
        assert_eq!(redact("a = \"canary-1\nb = canary-2 }", &[], "canary-1 canary-2"), "(sensitive) (sensitive)");
    }

    #[test]
    fn variables_and_credentials_in_the_environment_are_hidden() {
        let environment = [("TF_VAR_a", r#"["canary-1"]"#), ("OS_PASSWORD", "canary-2"), ("OS_REGION", "europe")];
        assert_eq!(redact("", &environment, "canary-1 canary-2 europe"), "(sensitive) (sensitive) europe");
    }
}
