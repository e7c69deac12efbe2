//! Flags that several commands share.

use std::time::Duration;

use super::global::{App, Format};
use super::ui::Preferences;
use crate::config::duration;
use crate::operation::{Options, Session};
use crate::schedule::Destructive;

#[derive(clap::Args)]
pub struct Locking {
    /// How long to wait for another run's lock, such as 90s or 10m
    #[arg(long, default_value = "0", value_name = "DURATION", value_parser = duration)]
    pub lock_timeout: Duration,
}

impl Locking {
    pub fn on(&self, session: Session) -> Session {
        Session { lock_timeout: self.lock_timeout, ..session }
    }
}

#[derive(clap::Args)]
pub struct Deadline {
    /// Gracefully stop a unit's plan or apply that takes longer than this
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

impl Deadline {
    pub fn on(&self, session: Session) -> Session {
        Session { timeout: self.timeout.filter(|timeout| !timeout.is_zero()), ..session }
    }
}

/// Of the commands whose only question is that one.
#[derive(clap::Args)]
pub struct Fetching {
    /// If there is no engine, download OpenTofu without asking
    #[arg(short, long)]
    pub yes: bool,
}

impl Fetching {
    pub fn on(&self, mut session: Session) -> Session {
        session.download.agreed = self.yes;
        session
    }
}

#[derive(clap::Args)]
pub struct Listing {
    /// Don't ask the cloud for objects that are in no state, as when the credentials may not list them
    #[arg(long)]
    skip_inventory: bool,
}

impl Listing {
    pub fn options(&self) -> Options {
        Options { skip_inventory: self.skip_inventory, ..Options::default() }
    }
}

/// Of the commands that change a cluster.
#[derive(clap::Args)]
pub struct Changing {
    /// Don't ask. Except in destroy, this approves no destructive change
    #[arg(short, long)]
    yes: bool,
    /// Take it that what can't be found in the cloud isn't there: a vanished base, or what a crash left unaccounted for
    #[arg(long)]
    assume_absent: bool,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    locking: Locking,
    #[command(flatten)]
    deadline: Deadline,
}

impl Changing {
    pub fn on(&self, session: Session) -> Session {
        Fetching { yes: self.yes }.on(self.deadline.on(self.locking.on(session)))
    }

    pub fn options(&self) -> Options {
        Options { yes: self.yes, assume_absent: self.assume_absent, ..self.listing.options() }
    }
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Approving {
    /// A plan ID from `check`: apply the changes that it showed, and no others. Or an approval ID, which pins only
    /// the destructive ones
    #[arg(long, value_name = "ID")]
    approve: Option<String>,
    /// Apply whatever destructive changes there are
    #[arg(long)]
    allow_destructive: bool,
    /// Skip the units that have destructive changes, and exit 0 all the same
    #[arg(long)]
    dismiss_destructive: bool,
}

impl Approving {
    pub fn on(&self, options: Options) -> Options {
        let destructive = match self {
            Self { allow_destructive: true, .. } => Destructive::Allow,
            Self { dismiss_destructive: true, .. } => Destructive::Dismiss,
            _ => Destructive::Ask,
        };
        Options { destructive, approve: self.approve.clone(), ..options }
    }
}

/// What a command that follows the file looks at.
#[derive(clap::Args)]
pub struct Selecting {
    /// Only this node or group, or base-infrastructure; may be repeated
    #[arg(long, value_name = "NODE|GROUP", value_delimiter = ',')]
    only: Vec<String>,
    /// Make a node's machine anew, and keep its address and data volume. Takes a node, a group, or `outdated` for
    /// those made with an older cloud config; may be repeated
    #[arg(long, value_name = "NODE|GROUP|outdated", value_delimiter = ',')]
    replace: Vec<String>,
    /// Run no hook and don't talk to Kubernetes, as when its API is down
    #[arg(long)]
    skip_hooks: bool,
    /// Move to the newest plugin versions that the templates allow
    #[arg(long)]
    upgrade_plugins: bool,
}

impl Selecting {
    pub fn on(&self, options: Options) -> Options {
        let (only, replace) = (self.only.clone(), self.replace.clone());
        Options { only, replace, skip_hooks: self.skip_hooks, upgrade_plugins: self.upgrade_plugins, ..options }
    }
}

/// Of the commands that delete units.
#[derive(clap::Args)]
pub struct Deleting {
    /// Delete with the templates that a unit was built with, where today's can't plan that
    #[arg(long)]
    stored_templates: bool,
}

impl Deleting {
    pub fn on(&self, options: Options) -> Options {
        Options { stored_templates: self.stored_templates, ..options }
    }
}

#[derive(clap::Args)]
pub struct Removing {
    /// Delete this node whole, with its address and data volume. Unless `replicas` is lowered, a fresh one is made; may
    /// be repeated
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    remove: Vec<String>,
    #[command(flatten)]
    deleting: Deleting,
}

impl Removing {
    pub fn on(&self, options: Options) -> Options {
        Options { remove: self.remove.clone(), ..self.deleting.on(options) }
    }
}

#[derive(clap::Args)]
pub struct Showing {
    /// Show each attribute's old and new value; with -o json, add them to the report
    #[arg(long)]
    diff: bool,
}

impl Showing {
    /// `may_ask`: the command has questions, at which the operator can ask for the diff.
    pub fn on(&self, app: &App, options: Options, may_ask: bool) -> Options {
        let dismisses_destructive = options.destructive == Destructive::Dismiss;
        app.terminal.prefer(Preferences { diff: self.diff, dismisses_destructive });
        let will_ask = may_ask && !options.yes && app.terminal.can_ask();
        Options { diff: self.diff || app.global.output == Format::Markdown || will_ask, ..options }
    }
}
