//! Whoever watches a command and answers its questions. Notices and warnings go through `tracing`.

use std::time::Duration;

use async_trait::async_trait;

use super::Phase;
use crate::error::Coded;
use crate::schedule::{Outcome, Proposal, Topic, UnitAction};
use crate::store::NodeRecord;

#[derive(Clone, Debug)]
pub enum Event {
    /// So many units are about to be planned.
    Planning(usize),
    Planned,
    /// Comes before the questions about it.
    Summary(Summary),
    /// What a unit is doing now.
    Progress {
        unit: String,
        doing: String,
    },
    Finished {
        unit: String,
        outcome: Outcome,
        error: Option<Coded>,
        took: Duration,
    },
}

/// What a command has found.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub entries: Vec<SummaryEntry>,
    /// Existing nodes of which nothing can be told until the base has changed.
    pub deferred: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct SummaryEntry {
    pub proposal: Proposal,
    pub node: Option<NodeRecord>,
    pub action: UnitAction,
    /// Its machine is off, and is only to be started.
    pub starts: bool,
}

#[derive(Clone, Debug)]
pub enum Question {
    /// Whether to go on with these units, as the last summary showed them.
    Apply { phase: Phase, topic: Topic, prefix: String, units: Vec<String> },
    /// Whether to destroy what a failed first bootstrap has made.
    RollBack,
    /// Whether to replace a unit's state, which forgets these resources.
    ReplaceState { unit: String, forgotten: Vec<String> },
    /// Whether to put the cluster's etcd back to a backup from that time.
    Restore { prefix: String, taken_at: jiff::Timestamp },
    /// Whether to download this release of OpenTofu.
    FetchEngine { version: String },
}

#[async_trait]
pub trait Operator: Send + Sync {
    fn notify(&self, _event: Event) {}

    /// Whether questions can be answered. Without that, what needs an answer is refused.
    fn is_present(&self) -> bool {
        false
    }

    async fn confirm(&self, _question: Question) -> bool {
        false
    }
}

/// Shows nothing and answers nothing.
pub struct Unattended;

impl Operator for Unattended {}
