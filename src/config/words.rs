//! Names and durations, as the file, the command line and Kubernetes share them.

use std::time::Duration;

/// The longest DNS label, which a node's name must be.
pub(super) const LONGEST_NAME: usize = 63;

pub(crate) fn is_dns_label(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=LONGEST_NAME).contains(&name.len()) && name.bytes().all(allowed) && name.trim_matches('-') == name
}

/// `90s` or `10m`; a bare number is seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}
