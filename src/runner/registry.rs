//! Hands out one command's runners. Operations never build one themselves.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;

use super::{Approvals, CheckRunner, Executor, Operator, Runner, RunnerBuilder};
use crate::config::Step;
use crate::error::fail;
use crate::shutdown::Shutdown;
use crate::store::{Ledger, LockedLedger};

/// What a runner is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Creating a unit of a new cluster.
    Bootstrap,
    /// Making a unit match the cluster file.
    Converge,
    /// Deleting a node that is no longer wanted.
    ConvergeDeletion,
    /// Planning what `Converge` would do.
    Check,
    /// Planning what `ConvergeDeletion` would do.
    CheckDeletion,
    /// Deleting a unit along with its cluster.
    Destroy,
}

/// The unit is part of the key, so that two nodes of one step never share a runner.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    /// What the runner is for, which sets its defaults.
    pub phase: Phase,
    /// The provider's name.
    pub provider: String,
    /// The cluster's prefix.
    pub prefix: String,
    /// The name of the provider's layout.
    pub layout: String,
    /// Whether the unit is the base, a master or a worker.
    pub step: Step,
    /// The unit's name.
    pub unit: String,
}

/// How a phase sets up its runners.
#[derive(Clone, Copy, Debug)]
pub(super) struct Preset {
    pub applies: bool,
    pub deletes: bool,
    pub skip_on_deny: bool,
    /// The caller may have destructive changes dismissed.
    pub dismissible: bool,
    /// For nodes; the base never has any.
    pub hooks: bool,
    pub allow_left_over: bool,
}

impl Phase {
    #[rustfmt::skip]
    pub(super) fn preset(self) -> Preset {
        let (applies, deletes, skip_on_deny, dismissible, hooks, allow_left_over) = match self {
            Self::Bootstrap        => (true,  false, false, true,  true,  false),
            Self::Converge         => (true,  false, true,  true,  true,  false),
            Self::ConvergeDeletion => (true,  true,  true,  true,  true,  true),
            Self::Check            => (false, false, false, false, true,  true),
            Self::CheckDeletion    => (false, true,  false, false, false, true),
            Self::Destroy          => (true,  true,  false, false, false, true),
        };
        Preset { applies, deletes, skip_on_deny, dismissible, hooks, allow_left_over }
    }
}

/// What all of a command's runners share.
pub(crate) struct Context {
    pub executor: Arc<dyn Executor>,
    /// Loaded.
    pub ledger: Arc<Ledger>,
    pub operator: Arc<dyn Operator>,
    pub shutdown: Shutdown,
    /// For each plan and each apply.
    pub timeout: Option<Duration>,
}

/// Builds one command's runners, and keeps one for each [`Key`].
/// [`Session::registry`](crate::operation::Session::registry) makes it.
pub struct Registry {
    context: Arc<Context>,
    approvals: Arc<Approvals>,
    runners: Mutex<HashMap<Key, Arc<Runner>>>,
    check_runners: Mutex<HashMap<Key, Arc<CheckRunner>>>,
}

impl Registry {
    pub(crate) fn new(context: Context) -> Self {
        let approvals = Arc::new(Approvals::new(context.operator.clone(), context.ledger.prefix()));
        Self { context: Arc::new(context), approvals, runners: Mutex::default(), check_runners: Mutex::default() }
    }

    /// Ends the processes and Pods that the executor keeps between jobs. Call it after the last runner has ended.
    pub async fn close(&self) {
        self.context.executor.close().await;
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    /// What the operator has answered, which all runners go by.
    pub(crate) fn approvals(&self) -> &Approvals {
        &self.approvals
    }

    /// The runner for `key`. `configure` is called only if there is none yet, and gets a builder with the key's preset.
    pub fn runner(
        &self,
        ledger: &LockedLedger,
        key: Key,
        configure: impl FnOnce(RunnerBuilder) -> RunnerBuilder,
    ) -> Result<Arc<Runner>> {
        if !key.phase.preset().applies {
            fail!(InvalidInput, "the phase {:?} only has check runners", key.phase);
        }
        remember(&self.runners, key, |key| {
            let runner = Arc::new(configure(RunnerBuilder::new(key)).build(ledger, &self.context, &self.approvals)?);
            self.context.shutdown.register(Arc::downgrade(&runner) as _);
            Ok(runner)
        })
    }

    /// As [`runner`](Self::runner), but one that can only plan.
    pub fn check_runner(
        &self,
        key: Key,
        configure: impl FnOnce(RunnerBuilder) -> RunnerBuilder,
    ) -> Result<Arc<CheckRunner>> {
        remember(&self.check_runners, key, |key| configure(RunnerBuilder::new(key)).build_check(&self.context))
    }
}

fn remember<T>(
    known: &Mutex<HashMap<Key, Arc<T>>>,
    key: Key,
    build: impl FnOnce(&Key) -> Result<Arc<T>>,
) -> Result<Arc<T>> {
    let mut known = known.lock().expect("no holder panics");
    if !known.contains_key(&key) {
        let built = build(&key)?;
        known.insert(key.clone(), built);
    }
    Ok(known[&key].clone())
}
