//! Hands out one command's runners. Operations never build one themselves.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Approvals, CheckRunner, Executor, Operator, Runner, RunnerBuilder};
use crate::config::Step;
use crate::shutdown::Shutdown;
use crate::store::{Ledger, LockedLedger};

/// What a runner is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Bootstrap,
    Converge,
    /// Deleting a node that is no longer wanted.
    ConvergeDeletion,
    Check,
    CheckDeletion,
    Destroy,
}

/// The unit is part of the key, so that two nodes of one step never share a runner.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub phase: Phase,
    pub provider: String,
    pub prefix: String,
    pub layout: String,
    pub step: Step,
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
pub struct Context {
    pub executor: Arc<dyn Executor>,
    /// Loaded.
    pub ledger: Arc<Ledger>,
    pub operator: Arc<dyn Operator>,
    pub shutdown: Shutdown,
    /// For each plan and each apply.
    pub timeout: Option<Duration>,
}

pub struct Registry {
    context: Arc<Context>,
    approvals: Arc<Approvals>,
    runners: Mutex<HashMap<Key, Arc<Runner>>>,
    check_runners: Mutex<HashMap<Key, Arc<CheckRunner>>>,
}

impl Registry {
    pub fn new(context: Context) -> Self {
        let approvals = Arc::new(Approvals::new(context.operator.clone(), context.ledger.prefix()));
        Self { context: Arc::new(context), approvals, runners: Mutex::default(), check_runners: Mutex::default() }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// What the operator has answered, which all runners go by.
    pub fn approvals(&self) -> &Approvals {
        &self.approvals
    }

    /// The runner for `key`. `configure` is called only if there is none yet, and gets a builder with the key's preset.
    pub fn runner(
        &self,
        ledger: &LockedLedger,
        key: Key,
        configure: impl FnOnce(RunnerBuilder) -> RunnerBuilder,
    ) -> Result<Arc<Runner>> {
        ensure!(key.phase.preset().applies, "the phase {:?} only has check runners", key.phase);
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
