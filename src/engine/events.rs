//! The engine's `-json` stream.

use std::fmt;
use std::sync::LazyLock;

use regex::RegexSet;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Code, advice};

/// One line of the stream.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct EngineEvent {
    #[serde(rename = "@message", default)]
    pub message: String,
    #[serde(rename = "type", default)]
    pub(super) kind: String,
    hook: Option<ResourceHook>,
    pub diagnostic: Option<Diagnostic>,
    // Untyped, so that a line of a kind that we don't know can use these keys and still be read.
    #[serde(default)]
    pub(super) change: Value,
    #[serde(default)]
    pub(super) changes: Value,
    #[serde(default)]
    pub(super) outputs: Value,
}

#[derive(Clone, Debug, Deserialize)]
struct ResourceHook {
    resource: Option<Resource>,
    action: Option<String>,
    id_value: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Resource {
    addr: String,
}

/// How far the creation of one resource has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Creation<'a> {
    Started,
    Finished { id: Option<&'a str> },
    Failed,
}

/// Has no snippet on purpose: one can quote the variables file, secrets included.
#[derive(Clone, Debug, Deserialize)]
pub struct Diagnostic {
    severity: String,
    pub summary: String,
    #[serde(default)]
    pub detail: String,
    pub address: Option<String>,
    range: Option<Range>,
}

#[derive(Clone, Debug, Deserialize)]
struct Range {
    filename: String,
    start: Position,
}

#[derive(Clone, Debug, Deserialize)]
struct Position {
    line: u64,
}

impl EngineEvent {
    /// A line that is not JSON, as commands without `-json` print, is only a message.
    pub fn parse(line: &str) -> Self {
        serde_json::from_str(line).unwrap_or_else(|_| Self { message: line.to_owned(), ..Self::default() })
    }

    /// The address whose creation this line reports on.
    pub fn creation(&self) -> Option<(&str, Creation<'_>)> {
        let hook = self.hook.as_ref().filter(|hook| hook.action.as_deref() == Some("create"))?;
        let progress = match self.kind.as_str() {
            "apply_start" => Creation::Started,
            "apply_complete" => Creation::Finished { id: hook.id_value.as_deref().filter(|id| !id.is_empty()) },
            "apply_errored" => Creation::Failed,
            _ => return None,
        };
        Some((&hook.resource.as_ref()?.addr, progress))
    }

    /// What has just begun, in words. The engine's own message has ids, which can be secrets.
    pub fn progress(&self) -> Option<String> {
        let hook = self.hook.as_ref().filter(|_| self.kind == "apply_start")?;
        let verb = match hook.action.as_deref()? {
            "create" => "creating",
            "update" => "updating",
            "delete" => "deleting",
            _ => return None,
        };
        Some(format!("{verb} {}", hook.resource.as_ref()?.addr))
    }

    pub(super) fn is_structured(&self) -> bool {
        !self.kind.is_empty()
    }

    /// The line that ends every plan that succeeded.
    pub fn is_summary(&self) -> bool {
        self.kind == "change_summary"
    }

    /// Somebody else has signalled the engine too, and it leaves without its last write.
    pub fn is_forced_exit(&self) -> bool {
        self.message.contains("Two interrupts received")
    }

    /// A line that could be written only in part.
    pub fn is_torn(&self) -> bool {
        self.kind.is_empty() && self.message.starts_with('{')
    }

    pub fn error(&self) -> Option<&Diagnostic> {
        self.diagnostic.as_ref().filter(|diagnostic| diagnostic.severity == "error")
    }

    pub(super) fn warning(&self) -> Option<&Diagnostic> {
        self.diagnostic.as_ref().filter(|diagnostic| diagnostic.severity == "warning" && !self.is_noise())
    }

    /// Terraform warns of the `-state` flag, which is hullctl's business and not the user's.
    pub(super) fn is_noise(&self) -> bool {
        self.diagnostic.as_ref().is_some_and(|diagnostic| diagnostic.summary.starts_with("Deprecated flag: -state"))
    }
}

impl Diagnostic {
    /// Whether the engine never learnt what became of its request: the plugin didn't say, the cloud's answer was lost,
    /// or the cloud broke down while it may have gone on with the work.
    pub fn leaves_doubt(&self) -> bool {
        static SIGNS: LazyLock<RegexSet> = LazyLock::new(|| {
            let signs = [
                "Failed to save state|Plugin did not respond|Plugin error|rpc error",
                "Request cancelled|request canceled|context canceled|context deadline exceeded",
                r#"read tcp|awaiting headers|": EOF|unexpected EOF|client connection lost"#,
                r"(StatusCode:|but got) 50[024]\b|Internal Server Error|Bad Gateway|Gateway Time-?out",
            ];
            RegexSet::new(signs).expect("the patterns are valid")
        });
        let text = format!("{}\n{}", self.summary, self.detail);
        // EC2 refuses with a 500 when it has no capacity.
        SIGNS.is_match(&text) && Code::classify(&text) != Code::ResourcesDepleted
    }
}

impl fmt::Display for EngineEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.diagnostic {
            Some(diagnostic) => diagnostic.fmt(f),
            None => f.write_str(&self.message),
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", if self.severity == "error" { "Error" } else { "Warning" }, self.summary.trim())?;
        if let Some(address) = &self.address {
            write!(f, "\n  with {address}")?;
        }
        if let Some(Range { filename, start }) = &self.range {
            write!(f, "\n  on {filename} line {}", start.line)?;
        }
        let advice = advice(&format!("{}\nwith {}", self.summary, self.address.as_deref().unwrap_or_default()));
        let mut lines = self.detail.lines().filter(|line| !line.trim().is_empty()).chain(advice.as_deref());
        lines.try_for_each(|line| write!(f, "\n  {line}"))
    }
}
