//! Names and durations, as the file, the command line and Kubernetes share them.

use std::time::Duration;

/// The longest DNS label, which a node's name must be.
pub(super) const LONGEST_NAME: usize = 63;

/// Over a century, and still within what a clock can add.
const FOR_EVER: Duration = Duration::from_secs(1 << 32);

pub(crate) fn is_dns_label(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=LONGEST_NAME).contains(&name.len()) && name.bytes().all(allowed) && name.trim_matches('-') == name
}

/// `90s` or `10m`; a bare number is seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    let unit = if text.chars().all(|letter| letter.is_ascii_digit() || letter == '.') { "s" } else { "" };
    Ok(humantime::parse_duration(&format!("{text}{unit}"))?.min(FOR_EVER))
}

/// Quoted, if a shell needs that to read it as one word.
pub(crate) fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|letter| letter.is_alphanumeric() || "._/:-".contains(letter));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
