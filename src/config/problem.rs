//! Mistakes in a file, each with its place.

use std::fmt;

use serde::Serialize;

/// A mistake in a file, as it is reported.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Mistake {
    pub file: Option<String>,
    pub line: Option<usize>,
    /// Such as `nodeGroups[0].name`.
    pub path: Option<String>,
    pub message: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file.as_deref().unwrap_or_default();
        let line = self.line.map(|line| format!("{line}:")).unwrap_or_default();
        // A key's line break must not read as the start of another mistake.
        let path = self.path.as_ref().map(|path| format!(" {}:", path.replace('\n', "\\n"))).unwrap_or_default();
        write!(f, "{file}:{line}{path} {}", self.message)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Problem {
    /// The file that `pointer` points into. With `None`, it points into the merged document.
    pub layer: Option<usize>,
    /// A JSON pointer.
    pub pointer: String,
    pub message: String,
}

impl Problem {
    pub fn new(pointer: impl Into<String>, message: impl Into<String>) -> Self {
        Self { layer: None, pointer: pointer.into(), message: message.into() }
    }

    pub fn is_within(&self, pointer: &str) -> bool {
        self.pointer.strip_prefix(pointer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

pub(super) fn child(pointer: &str, key: impl fmt::Display) -> String {
    format!("{pointer}/{}", key.to_string().replace('~', "~0").replace('/', "~1"))
}

/// `/nodeGroups/0/name` as people write it: `nodeGroups[0].name`.
pub(super) fn key_path(pointer: &str) -> String {
    let steps = pointer.split('/').skip(1).map(|step| match step.parse::<usize>() {
        Ok(index) => format!("[{index}]"),
        Err(_) => format!(".{}", step.replace("~1", "/").replace("~0", "~")),
    });
    steps.collect::<String>().trim_start_matches('.').to_owned()
}

/// What to say after "unknown ...": the nearest valid name, or else all of them.
pub fn suggestion<S: AsRef<str>>(given: &str, valid: impl IntoIterator<Item = S>) -> String {
    const LISTED: usize = 20;
    let valid: Vec<String> = valid.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let likeness = |name: &&String| (strsim::jaro_winkler(&given.to_lowercase(), &name.to_lowercase()) * 100.0) as u32;
    match valid.iter().rev().max_by_key(likeness) {
        Some(nearest) if likeness(&nearest) >= 80 => format!("Did you mean `{nearest}`?"),
        Some(_) if valid.len() > LISTED => format!("Use one of: {}, ...", valid[..LISTED].join(", ")),
        Some(_) => format!("Use one of: {}.", valid.join(", ")),
        None => "There are none.".to_owned(),
    }
}
