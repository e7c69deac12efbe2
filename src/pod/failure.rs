//! Turns what a Pod or the API server said into an error with a code.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::error::{Code, Coded};

/// One bullet for each error, sorted and with request ids masked: a controller that writes this text into a status
/// must not wake itself again and again.
///
/// Nothing else of a log is quoted, since Gardener's worker may print the state there.
pub fn engine_errors(termination_message: &str, log: &str) -> Option<String> {
    let mut errors = errors_in(termination_message);
    if errors.is_empty() && !termination_message.trim().is_empty() {
        // The kubelet keeps only the end of a long message.
        errors = errors_in(&format!("Error: {}", termination_message.trim()));
    }
    if errors.is_empty() {
        errors = errors_in(log);
    }
    let bullets: Vec<_> = errors.iter().map(|error| format!("* {error}")).collect();
    (!bullets.is_empty()).then(|| bullets.join("\n"))
}

fn errors_in(text: &str) -> BTreeSet<String> {
    let mut errors: Vec<String> = Vec::new();
    let mut within_error = false;
    for line in console::strip_ansi_codes(text).lines() {
        let line = line.strip_prefix('│').map_or(line, |boxed| boxed.strip_prefix(' ').unwrap_or(boxed)).trim_end();
        if let Some(summary) = line.strip_prefix("Error: ") {
            errors.push(summary.into());
            within_error = true;
        } else if line.starts_with(['╵', '╷']) || line.starts_with("Warning: ") || is_log_record(line) {
            within_error = false;
        } else if let Some(error) = errors.last_mut().filter(|_| within_error && !line.is_empty()) {
            error.extend(["\n  ", line]);
        }
    }
    errors.iter().map(|error| mask_request_ids(error)).collect()
}

/// A cloud's answer within an error may be a line of JSON too, but has no level.
fn is_log_record(line: &str) -> bool {
    serde_json::from_str::<serde_json::Value>(line).is_ok_and(|record| record.get("level").is_some())
}

fn mask_request_ids(text: &str) -> String {
    static REQUEST_ID: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i)((?:request|correlation|host|trace)[ _-]?id"?[:=] ?"?|\breq-)[\w+/=-]{8,}"#)
            .expect("the pattern is valid")
    });
    REQUEST_ID.replace_all(text, "${1}<omitted>").into_owned()
}

pub trait OrExplain<T> {
    /// `doing` completes "can't ...".
    fn or_explain(self, doing: &str) -> anyhow::Result<T>;
}

impl<T> OrExplain<T> for kube::Result<T> {
    fn or_explain(self, doing: &str) -> anyhow::Result<T> {
        self.map_err(|error| {
            let (code, why) = match error {
                kube::Error::Api(status) => (refusal_code(status.code, &status.message), status.message),
                kube::Error::Service(_) | kube::Error::HyperError(_) => {
                    (Code::Network, format!("{:#}", anyhow::Error::from(error)))
                }
                other => (Code::Other, other.to_string()),
            };
            Coded::new(code, format!("can't {doing}: {why}")).into()
        })
    }
}

fn refusal_code(status: u16, message: &str) -> Code {
    match status {
        401 => Code::Unauthenticated,
        403 if message.contains("exceeded quota") => Code::QuotaExceeded,
        403 if message.contains("violates PodSecurity") || message.contains("looking up service account") => {
            Code::ConfigurationProblem
        }
        403 => Code::Unauthorized,
        400 | 404 | 413 | 422 => Code::ConfigurationProblem,
        429 => Code::RateLimited,
        500.. => Code::CloudUnavailable,
        _ => Code::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_sorted_bullets_without_request_ids() {
        let log = "Initializing...\n╷\n\x1b[31m│\x1b[0m Error: subnet: RequestID: 5f2c9a10-77aa, api error\n│ \n│   on main.tf\n╵\n\
                   chatter\nError: router 0a1b2c3d-1111 (req-0a1b2c3d-2222)\n{\"NeutronError\": {}}\n\
                   {\"level\": \"info\", \"msg\": \"state follows\"}\ncanary\n";
        insta::assert_snapshot!(engine_errors("", log).unwrap(), @r#"
        * router 0a1b2c3d-1111 (req-<omitted>)
          {"NeutronError": {}}
        * subnet: RequestID: <omitted>, api error
            on main.tf
        "#);
    }

    #[test]
    fn the_termination_message_comes_before_the_log() {
        assert_eq!(engine_errors("Error: a\n", "Error: b").unwrap(), "* a");
        assert_eq!(engine_errors("cut off\n", "Error: b").unwrap(), "* cut off");
        assert_eq!(engine_errors("\n", "canary"), None);
    }
}
