//! A node's hooks, taken together.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, timeout_at};

use super::Control;
use super::hook::{Hook, HookNode, NodeAction, Readiness};
use crate::engine::Change;
use crate::error::{Code, Coded, OrCode, fail};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// The pauses after which a survey asks again, before it believes a no.
const SURVEY_PAUSES: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(1)];

/// The hooks of one node, and how they are run.
#[derive(Clone, Default)]
pub struct Hooks {
    /// In the order in which they are called.
    pub each: Vec<Arc<dyn Hook>>,
    /// How long a node may take to become ready.
    pub timeout: Duration,
    /// The cluster has hooks, and this command doesn't run them.
    pub skipped: bool,
}

impl Hooks {
    pub(crate) fn is_empty(&self) -> bool {
        self.each.is_empty()
    }

    pub(crate) fn check_readiness(&self) -> bool {
        self.each.iter().any(|hook| hook.checks_readiness())
    }

    /// Says why the node is not ready. An error means that it could not be asked.
    pub(crate) async fn survey(&self, node: &HookNode) -> Result<Option<String>> {
        for pause in SURVEY_PAUSES {
            if let Ok(None) = self.survey_once(node).await {
                return Ok(None);
            }
            tokio::time::sleep(pause).await;
        }
        self.survey_once(node).await
    }

    async fn survey_once(&self, node: &HookNode) -> Result<Option<String>> {
        for hook in &self.each {
            match hook.is_ready(node, None).await.or_code(Code::NotReady)? {
                Readiness::Ready => {}
                Readiness::NotReady(why) | Readiness::TooEarly(why) => return Ok(Some(why)),
            }
        }
        Ok(None)
    }

    /// If one fails, those that came before it are told that the change is off.
    pub(super) async fn before(&self, node: &HookNode, action: NodeAction, control: &Control) -> Result<()> {
        for (done, hook) in self.each.iter().enumerate() {
            node.lock.confirm().await?;
            if done == 0 {
                control.progress(format!("preparing to {action}"));
            }
            if let Err(error) = hook.before(node, action, &control.stop).await {
                let earlier = Self { each: self.each[..done].to_vec(), ..self.clone() };
                earlier.abandon(node, action).await;
                return Err(if control.stop.is_cancelled() { Coded::interrupted().into() } else { error })
                    .or_code(Code::Hook);
            }
        }
        Ok(())
    }

    /// After an apply that succeeded: waits until the node is ready, then calls `after` whether it is or not.
    pub(super) async fn finish(&self, node: &HookNode, action: NodeAction, control: &Control) -> Result<()> {
        let bring_up = async {
            for hook in &self.each {
                hook.install(node, &control.stop).await.or_code(Code::Hook)?;
            }
            self.await_ready(node, action, true, control).await
        };
        let too_early = if action == NodeAction::Delete { Ok(false) } else { bring_up.await };
        let after = self.after(&HookNode { never_ready: too_early.is_err(), ..node.clone() }, action, true).await;
        if too_early.and_then(|too_early| after.map(|()| too_early))? {
            self.await_ready(node, action, false, control).await?;
        }
        Ok(())
    }

    /// After an apply that failed or never came. Its own error matters more than a hook's.
    pub(super) async fn abandon(&self, node: &HookNode, action: NodeAction) {
        if let Err(error) = self.after(node, action, false).await {
            tracing::warn!(unit = node.name, "{}: {error:#}", node.name);
        }
    }

    /// Every hook is called, also after one has failed.
    pub(super) async fn after(&self, node: &HookNode, action: NodeAction, applied: bool) -> Result<()> {
        let mut result = Ok(());
        for hook in &self.each {
            node.lock.confirm().await?;
            result = result.and(hook.after(node, action, applied).await);
        }
        result.or_code(Code::Hook)
    }

    /// Says whether a hook was passed over because it can't ask yet, which `lenient` allows.
    async fn await_ready(&self, node: &HookNode, action: NodeAction, lenient: bool, control: &Control) -> Result<bool> {
        if self.check_readiness() {
            control.progress("waiting until it is ready");
        }
        let mut why = "the readiness check did not answer".to_owned();
        let poll = async {
            let mut pause = FIRST_PAUSE;
            loop {
                match self.ask(node, action, lenient).await {
                    Ok(too_early) => return too_early,
                    Err(reason) => why = reason,
                }
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        };
        match control.stop.run_until_cancelled(timeout_at(Instant::now() + self.timeout, poll)).await {
            Some(Ok(too_early)) => Ok(too_early),
            None => Err(Coded::interrupted().into()),
            Some(Err(_)) => fail!(
                NotReady,
                "{} is not ready after {}: {why}\nOnce it is, the same command resumes. To make its machine anew, add \
                 `--replace {0}`; a changed cloud config takes that too.",
                node.name,
                humantime::format_duration(self.timeout)
            ),
        }
    }

    /// Asks every hook each time, since one may bring what another needs.
    async fn ask(&self, node: &HookNode, action: NodeAction, lenient: bool) -> Result<bool, String> {
        let mut verdict = Ok(false);
        for hook in &self.each {
            node.lock.confirm().await.map_err(|lost| lost.message)?;
            verdict = match hook.is_ready(node, Some(action)).await {
                Ok(Readiness::Ready) => verdict,
                Ok(Readiness::TooEarly(_)) if lenient => verdict.map(|_| true),
                Ok(Readiness::NotReady(why) | Readiness::TooEarly(why)) => Err(why),
                Err(error) => Err(format!("{error:#}")),
            };
        }
        verdict
    }

    pub(super) async fn changes(&self, node: &HookNode) -> Vec<Change> {
        futures::future::join_all(self.each.iter().map(|hook| hook.changes(node))).await.concat()
    }

    pub(super) async fn drift(&self, node: &HookNode) -> Result<Vec<String>> {
        let found = futures::future::try_join_all(self.each.iter().map(|hook| hook.drift(node))).await;
        Ok(found.or_code(Code::Hook)?.concat())
    }

    /// Whether a hook can ask at all is told by `drift`.
    pub(super) async fn unready_reasons(&self, node: &HookNode) -> Vec<String> {
        let answers = futures::future::join_all(self.each.iter().map(|hook| hook.unready_reason(node))).await;
        answers.into_iter().flatten().flatten().collect()
    }

    pub(super) async fn mend(&self, node: &HookNode) -> Result<()> {
        node.lock.confirm().await?;
        futures::future::try_join_all(self.each.iter().map(|hook| hook.mend(node))).await.map(drop).or_code(Code::Hook)
    }
}
