//! What the worker must not print. The contract doesn't say which variables are secret, so each is unless its name or
//! its value shows that it only describes something: an error is of little use without the region or network.

use std::ffi::OsString;
use std::net::IpAddr;

use serde_json::{Value, json};

use crate::engine::{Redactor, State, sensitive_variables};
use crate::pod::terraformer::Configuration;

/// Anywhere in a name.
const SECRET_WORDS: [&str; 6] = ["pass", "_pwd", "secret", "token", "credential", "key"];
/// At the end of a name, also in the plural.
const DESCRIBING_WORDS: &str =
    "domain flavor id image layout name network prefix project region subnet tenant type version zone";
const LONGEST_WORD: usize = 16;

pub fn redactor(
    configuration: &Configuration,
    environment: impl Iterator<Item = (OsString, OsString)>,
    state: &State,
) -> Redactor {
    let declared = [&configuration.main, &configuration.variables].map(|text| sensitive_variables(text)).concat();
    let mut redactor = Redactor::new(&state.sensitive_values());
    let mut add = |name: &str, value: &Value| {
        if declared.iter().any(|one| one == name) { redactor.add(value) } else { sift(&mut redactor, name, value) }
    };
    let tfvars = String::from_utf8_lossy(&configuration.tfvars);
    match parse(&tfvars) {
        Value::Object(variables) => variables.iter().for_each(|(name, value)| add(name, value)),
        words => add("secret", &words),
    }
    for (name, value) in environment {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let Some(name) = name.strip_prefix("TF_VAR_").or(is_secret(&name).then_some(&name)) else { continue };
        add(name, &json!(value));
        if value.trim_start().starts_with(['[', '{']) {
            let parsed = parse(&format!("value = {value}"));
            add(name, parsed.get("value").unwrap_or(&parsed));
        }
    }
    redactor
}

fn sift(redactor: &mut Redactor, name: &str, value: &Value) {
    match value {
        _ if is_secret(name) => redactor.add(value),
        Value::Object(entries) => entries.iter().for_each(|(name, entry)| sift(redactor, name, entry)),
        Value::Array(items) => items.iter().for_each(|item| sift(redactor, name, item)),
        Value::String(text) if describes(name) || is_plain(text) => {}
        _ => redactor.add(value),
    }
}

fn is_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word))
}

fn describes(name: &str) -> bool {
    DESCRIBING_WORDS.split(' ').any(|word| name.to_lowercase().trim_end_matches('s').ends_with(word))
}

/// An address, a range, or a word. Hiding `instance` or `Exceeded` would also hide what an error's code is read from.
fn is_plain(text: &str) -> bool {
    let address = text.rsplit_once('/').filter(|(_, bits)| bits.parse::<u8>().is_ok()).map_or(text, |range| range.0);
    let is_word = text.chars().enumerate().all(|(at, c)| c.is_ascii_lowercase() || at == 0 && c.is_ascii_uppercase());
    is_word && text.len() <= LONGEST_WORD || address.parse::<IpAddr>().is_ok()
}

/// In a text that doesn't parse, any word may be a value.
fn parse(text: &str) -> Value {
    hcl::from_str(text).unwrap_or_else(|_| {
        let words = text.split(|c: char| c.is_whitespace() || "\"=,[]{}".contains(c));
        text.split('"').map(str::trim).chain(words).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(tfvars: &str, environment: &[(&str, &str)], text: &str) -> String {
        let variables = "variable \"hidden_name\" { sensitive = true }".into();
        let configuration = Configuration { main: String::new(), variables, tfvars: tfvars.into() };
        let environment = environment.iter().map(|(name, value)| (name.into(), value.into()));
        redactor(&configuration, environment, &State::blank()).redact(text)
    }

    #[test]
    fn values_are_hidden_at_any_depth_and_names_are_not() {
        let tfvars = "cloud = { passwords = [\"canary\\\"1\"] }\nkey = <<-END\n  a line of a private key\nEND\n";
        let text = redact(tfvars, &[], "passwords canary\"1 a line of a private key");
        assert_eq!(text, "passwords (sensitive) (sensitive)");
    }

    #[test]
    fn a_broken_file_still_hides_its_values() {
        assert_eq!(redact("a = \"canary-1\nb = canary }", &[], "canary-1 canary"), "(sensitive) (sensitive)");
    }

    #[test]
    fn variables_and_credentials_in_the_environment_are_hidden() {
        let environment = [("TF_VAR_a", r#"["canary-1"]"#), ("OS_PASSWORD", "canary-2"), ("OS_REGION", "europe-1")];
        assert_eq!(redact("", &environment, "canary-1 canary-2 europe-1"), "(sensitive) (sensitive) europe-1");
    }

    #[test]
    fn only_what_describes_something_is_shown() {
        for (name, value, is_shown) in [
            ("region", "eu-central-1", true),
            ("floatingPoolName", "public-net-1", true),
            ("subnet_ids", "subnet-0a1b2c", true),
            ("workers", "10.250.0.0/16", true),
            ("mode", "Exceeded", true),
            ("PASSWORD", "swordfish", false),
            ("ACCESS_KEY_ID", "canary-1", false),
            ("hidden_name", "swordfish", false),
            ("unheard_of", "canary-1", false),
            ("unheard_of", "xKqPwzRt", false),
            ("database_url", "postgres://a:canary@b", false),
        ] {
            let from_file = redact(&format!("{name} = \"{value}\""), &[], value);
            let from_environment = redact("", &[(&format!("TF_VAR_{name}"), value)], value);
            assert_eq!([from_file == value, from_environment == value], [is_shown; 2], "{name}");
        }
    }

    #[test]
    fn a_service_account_shows_its_project_and_not_its_key() {
        let account = r#"{"project_id": "garden-1", "private_key": "canary-1", "universe_domain": "googleapis.com"}"#;
        let text = redact("", &[("TF_VAR_SERVICEACCOUNT", account)], "compute.googleapis.com garden-1 canary-1");
        assert_eq!(text, "compute.googleapis.com garden-1 (sensitive)");
    }
}
