//! Applies in Pods: starting one, seeing it to its end, and adopting those of a run that died.

use std::time::Instant;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio_util::sync::CancellationToken;

use super::PodExecutor;
use super::launch::{Role, has_ended, unit_of};
use super::mailbox::with_retries;
use super::protocol::{APPLY, Answer, Order, SentJob, Setup, Task, answer_letter};
use super::remote::Remote;
use crate::engine::{Job, Plan, State};
use crate::error::{Code, Coded, fail};
use crate::runner::{Control, Event};
use crate::schedule::Outcome;
use crate::shutdown::unless_stopped;
use crate::store::LockedLedger;

impl PodExecutor {
    pub(super) async fn apply_in_pod(
        &self,
        ledger: &LockedLedger,
        job: &Job,
        plan: &Plan,
        control: &Control,
    ) -> Result<()> {
        let remote = self.launcher.start(Role::Apply, &job.unit, ledger.keyring()).await?;
        let sent = unless_stopped(&control.stop, remote.send_keyring()).await;
        if let Err(error) =
            sent.map_err(Into::into).flatten().and_then(|sent| Ok(sent.map_err(|ending| remote.explain(ending))?))
        {
            self.launcher.remove(&remote.pod).await;
            return Err(error);
        }
        let setup = Setup { pins: plan.pins.clone(), ..self.setup.clone() };
        let order =
            Order { setup, timeout: control.timeout, task: Task::Apply(SentJob::of(job), plan.changes.clone()) };
        let given = async {
            remote.send_module(&job.module).await?;
            // Before the order, so that the store knows of every Pod that may write.
            ledger.hand_over(&job.unit, &self.launcher.full_name(&remote.pod)).await?;
            remote.mailbox.put_order(APPLY, &order).await
        };
        if let Err(error) = given.await {
            // The order may have arrived all the same. Whatever this can't settle, the next run does.
            let at_once = CancellationToken::new();
            at_once.cancel();
            let _ = self.wait_for_apply(ledger, &job.unit, &remote, &at_once).await;
            return Err(error);
        }
        Ok(self.wait_for_apply(ledger, &job.unit, &remote, &control.stop).await??)
    }

    /// Waits for the Pods of earlier runs, and takes back every unit that one of them had.
    pub(super) async fn adopt(&self, ledger: &LockedLedger, stop: &CancellationToken) -> Result<()> {
        let pods = self.launcher.pods.list().await?;
        let applies = pods.iter().filter_map(|pod| Some((unit_of(pod)?, pod)));
        // Each is seen to its end, whatever becomes of the others.
        let adopted =
            futures::future::join_all(applies.map(|(unit, pod)| self.adopt_one(ledger, unit, pod, stop))).await;
        adopted.into_iter().collect::<Result<()>>()?;
        try_join_all(ledger.claims().into_iter().map(|(unit, pod)| self.settle_gone(ledger, unit, pod))).await?;
        if stop.is_cancelled() { Err(Coded::interrupted().into()) } else { Ok(()) }
    }

    async fn adopt_one(&self, ledger: &LockedLedger, unit: &str, pod: &Pod, stop: &CancellationToken) -> Result<()> {
        let (started, is_live) = (Instant::now(), !has_ended(pod));
        let remote = self.launcher.follow(pod.clone(), ledger.keyring());
        let stop = stop.child_token();
        if !remote.mailbox.has(APPLY).await? {
            stop.cancel();
        } else if is_live {
            tracing::info!(unit, "{unit}: adopting the Pod {}, which an earlier run started.", pod.name_any());
        }
        let error = self.wait_for_apply(ledger, unit, &remote, &stop).await?.err().filter(|_| !stop.is_cancelled());
        // Its error is not this run's: the plan that follows shows what is left to do.
        let outcome = if stop.is_cancelled() || !is_live { Outcome::Unchanged } else { Outcome::Applied };
        self.operator.notify(Event::Finished { unit: unit.to_owned(), outcome, error, took: started.elapsed() });
        Ok(())
    }

    /// For a claim whose Pod has been deleted.
    async fn settle_gone(&self, ledger: &LockedLedger, unit: String, claimant: String) -> Result<()> {
        let Some(pod) = claimant.strip_prefix(&format!("{}/", self.launcher.namespace)) else {
            fail!(
                Locked,
                "{unit} is locked: the Pod {claimant} may still be applying it. Set `executor.namespace` back to that \
                 Pod's for one run. If it is gone for good, run `hullctl unlock --forget-pods`."
            );
        };
        let mailbox = self.launcher.mailbox_of(pod).with_keyring(ledger.keyring());
        let answer: Option<Answer> = mailbox.get(&answer_letter(APPLY)).await?;
        self.take_back(ledger, &unit, &claimant, answer.and_then(|answer| answer.err()?.unsaved).as_ref()).await
    }

    /// The inner result is the apply's. After an outer error the Pod, its answer and its claim stay for the next run.
    async fn wait_for_apply(
        &self,
        ledger: &LockedLedger,
        unit: &str,
        remote: &Remote,
        stop: &CancellationToken,
    ) -> Result<Result<(), Coded>> {
        let settled = async {
            let answer = match stop.run_until_cancelled(remote.answer(APPLY)).await {
                Some(answer) => answer?,
                None => {
                    self.stop_pod(ledger, remote).await?;
                    remote.answer(APPLY).await?
                }
            };
            if answer.is_err() {
                // One that is slow to start could still start.
                with_retries(|| self.launcher.pods.delete_and_wait(std::slice::from_ref(&remote.pod))).await?;
            }
            let unsaved = answer.as_ref().ok().and_then(|answer| answer.as_ref().err()?.unsaved.as_ref());
            self.take_back(ledger, unit, &self.launcher.full_name(&remote.pod), unsaved).await?;
            anyhow::Ok(answer)
        };
        let name = remote.name();
        let answer = settled.await.with_context(|| format!("the Pod {name} is left for the next run to adopt"))?;
        self.launcher.remove(&remote.pod).await;
        Ok(match answer {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(failure)) if failure.unsaved.is_some() => {
                let error = failure.with_log_in(&self.folders.logs());
                Err(Coded {
                    message: format!("in Pod {name}, {}\nIt has been saved from here.", error.message),
                    ..error
                })
            }
            Ok(Err(failure)) if failure.error.code == Code::Interrupted && !stop.is_cancelled() => {
                Err(Coded::new(Code::Interrupted, format!("Pod {name} was stopped from outside, and saved its state")))
            }
            Ok(Err(failure)) => Err(failure.with_log_in(&self.folders.logs())),
            Err(_) if stop.is_cancelled() => Err(Coded::interrupted()),
            Err(ending) => Err(remote.explain(ending)),
        })
    }

    async fn stop_pod(&self, ledger: &LockedLedger, remote: &Remote) -> Result<()> {
        // Whoever has the lock now may have adopted it.
        ledger.confirm().await?;
        // A container that is only just starting misses its signal.
        remote.mailbox.withdraw(APPLY).await?;
        with_retries(|| self.launcher.pods.delete(&remote.pod)).await
    }

    async fn take_back(&self, ledger: &LockedLedger, unit: &str, pod: &str, unsaved: Option<&State>) -> Result<()> {
        ledger.reload(unit).await?;
        // A Pod that an earlier run failed to remove has no say over its successor's claim.
        if ledger.unit(unit).claimant().is_some_and(|claimant| claimant != pod) {
            return Ok(());
        }
        if let Some(state) = unsaved {
            match ledger.save_state(unit, state).await {
                Err(error) if Code::of(&error) == Code::Refused => drop(ledger.set_aside(unit, pod, state).await?),
                saved => saved?,
            }
        }
        ledger.take_back(unit).await
    }
}
