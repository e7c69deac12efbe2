//! Whoever watches a command and answers its questions. Notices and warnings go through `tracing`.

use std::time::Duration;

use async_trait::async_trait;

use super::Phase;
use crate::error::Coded;
use crate::schedule::{Outcome, Proposal, Topic, UnitAction};
use crate::store::NodeRecord;

/// What a command tells its [`Operator`] as it goes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// So many units are about to be planned.
    Planning(usize),
    /// The planning has ended.
    Planned,
    /// Comes before the questions about it.
    Summary(Summary),
    /// What a unit is doing now.
    Progress {
        /// The unit's name.
        unit: String,
        /// A few words to show.
        doing: String,
    },
    /// The work on a unit has ended.
    Finished {
        /// The unit's name.
        unit: String,
        /// What became of it.
        outcome: Outcome,
        /// Why it failed, if it did.
        error: Option<Coded>,
        /// How long the work took.
        took: Duration,
    },
}

/// What a command has found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// The units that have something to show.
    pub entries: Vec<SummaryEntry>,
    /// Existing nodes of which nothing can be told until the base has changed.
    pub deferred: Vec<String>,
    /// What the operator should know before answering.
    pub warnings: Vec<String>,
}

/// One unit of a [`Summary`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SummaryEntry {
    /// Its changes.
    pub proposal: Proposal,
    /// `None` for a unit that is not a node.
    pub node: Option<NodeRecord>,
    /// Whether it is created, changed or deleted.
    pub action: UnitAction,
    /// Its machine is off, and is only to be started.
    pub starts: bool,
}

/// What an [`Operator`] is asked. Each takes a yes or a no.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Question {
    /// Whether to go on with these units, as the last summary showed them.
    Apply {
        /// What the command is doing.
        phase: Phase,
        /// What needs the approval.
        topic: Topic,
        /// The cluster's prefix.
        prefix: String,
        /// The units that the answer is for.
        units: Vec<String>,
    },
    /// Whether to destroy what a failed first bootstrap has made.
    RollBack,
    /// Whether to replace a unit's state, which forgets these resources.
    ReplaceState {
        /// The unit's name.
        unit: String,
        /// The resources that only the present state has.
        forgotten: Vec<String>,
    },
    /// Whether to put the cluster's etcd back to a backup from that time.
    Restore {
        /// The cluster's prefix.
        prefix: String,
        /// When the backup was made.
        taken_at: jiff::Timestamp,
    },
    /// Whether to download this release of OpenTofu.
    FetchEngine {
        /// The release's version.
        version: String,
    },
}

/// Watches a command, and answers its questions. The defaults show nothing and answer no.
#[async_trait]
pub trait Operator: Send + Sync {
    /// Is told of each event. It must not block.
    fn notify(&self, _event: Event) {}

    /// Whether questions can be answered. Without that, what needs an answer is refused.
    fn is_present(&self) -> bool {
        false
    }

    /// Answers a question; `true` is yes.
    async fn confirm(&self, _question: Question) -> bool {
        false
    }
}

/// Shows nothing and answers nothing.
pub struct Unattended;

impl Operator for Unattended {}
