//! One Pod as its command sees it: its log is passed on, and its answers are waited for.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::Deserialize;
use tokio::sync::{Mutex, watch};
use tokio_util::task::AbortOnDropHandle;

use super::mailbox::Mailbox;
use super::protocol::{Answer, Done, KEYRING, MAKE_KEY, VERSION, answer_letter, module_letter};
use crate::engine::ModuleSource;
use crate::error::{Code, Coded};
use crate::pod::{Ending, Pods};
use crate::runner::{Event, Operator};
use crate::shutdown::STOPPING;

/// The log tells of an answer at once; this is for when it can't be read.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const LAST_LINES: usize = 10;

pub struct Remote {
    pub pod: Pod,
    pub mailbox: Mailbox,
    modules_sent: Mutex<HashSet<String>>,
    has_keyring: Mutex<bool>,
    progress: watch::Receiver<LogProgress>,
    _following: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct LogProgress {
    answered: HashSet<String>,
    /// Why hullctl in the Pod gave up.
    error: Option<Coded>,
    /// Lines that are not hullctl's.
    last_lines: VecDeque<String>,
    /// An error means that the Pod is out of sight, and may be running still.
    ending: Option<Result<Ending, Coded>>,
}

/// A line of `--log-format json`.
#[derive(Deserialize)]
struct Record {
    level: String,
    message: String,
    code: Option<Code>,
    unit: Option<String>,
    doing: Option<String>,
    answered: Option<String>,
}

impl Remote {
    pub fn follow(pods: Pods, pod: Pod, mailbox: Mailbox, operator: Arc<dyn Operator>) -> Self {
        let ((sender, progress), followed) = (watch::channel(LogProgress::default()), pod.clone());
        let following = tokio::spawn(async move {
            let ending =
                pods.wait(&followed, |line| sender.send_modify(|progress| progress.read_line(line, &*operator))).await;
            sender.send_modify(|progress| progress.ending = Some(ending.map_err(|error| Coded::from(&error))));
        });
        let (modules_sent, has_keyring) = Default::default();
        Self { pod, mailbox, modules_sent, has_keyring, progress, _following: AbortOnDropHandle::new(following) }
    }

    pub fn name(&self) -> String {
        self.pod.name_any()
    }

    pub fn has_ended(&self) -> bool {
        self.progress.borrow().ending.is_some()
    }

    /// Gives the Pod the mailbox's keyring, if it has one, under a key that exists only in that Pod's memory. So a Secret
    /// beside the store never opens it. The inner error is how the Pod ended before that.
    pub async fn send_keyring(&self) -> Result<Result<(), Ending>> {
        let mut has_keyring = self.has_keyring.lock().await;
        let Some(keyring) = self.mailbox.keyring.as_ref().filter(|_| !*has_keyring) else { return Ok(Ok(())) };
        let plain = self.mailbox.clone().with_keyring(None);
        plain.put_order(MAKE_KEY, &()).await?;
        match self.answer(MAKE_KEY).await? {
            Ok(Ok(Done::Key(recipients))) => plain.put(KEYRING, &keyring.export(&recipients)?).await?,
            Ok(_) => bail!("the Pod {} was asked for a key, and gave none", self.name()),
            Err(ending) => return Ok(Err(ending)),
        }
        *has_keyring = true;
        Ok(Ok(()))
    }

    pub async fn send_module(&self, module: &ModuleSource) -> Result<()> {
        let (mut sent, id) = (self.modules_sent.lock().await, module.id());
        if !sent.contains(&id) {
            self.mailbox.put(&module_letter(&id), module).await?;
            sent.insert(id);
        }
        Ok(())
    }

    /// The answer to an order, or how the Pod ended without giving one.
    pub async fn answer(&self, order: &str) -> Result<Result<Answer, Ending>> {
        let (mut progress, mut is_told) = (self.progress.clone(), false);
        loop {
            let has_advanced =
                |progress: &LogProgress| progress.ending.is_some() || !is_told && progress.answered.contains(order);
            is_told |= tokio::time::timeout(LOOK_EVERY, progress.wait_for(has_advanced)).await.is_ok();
            let ending = progress.borrow().ending.clone();
            match (self.mailbox.get(&answer_letter(order)).await?, ending) {
                (Some(answer), _) => return Ok(Ok(answer)),
                (None, Some(ending)) => return Ok(Err(ending?)),
                (None, None) => {}
            }
        }
    }

    /// Why a Pod that ended so gave no answer.
    pub fn explain(&self, ending: Ending) -> Coded {
        let (name, progress) = (self.name(), self.progress.borrow());
        let advice = match (&ending, &progress.error) {
            (Ending::Exited { .. }, Some(error)) => return Coded::new(error.code, format!("Pod {name}: {error}")),
            (Ending::Exited { code: 0, .. }, _) => return Coded::new(Code::Other, format!("Pod {name} got no order")),
            (Ending::Exited { code: code @ ..128, .. }, _) => {
                let said: String = progress.last_lines.iter().map(|line| format!("\n  {line}")).collect();
                let message = format!(
                    "Pod {name} exited with {code} and gave no answer. `executor.image` must have hullctl {VERSION} on \
                     its PATH.{said}"
                );
                return Coded::new(Code::ConfigurationProblem, message);
            }
            (Ending::OutOfMemory, _) => "\nThe limit is `executor.resources.limits.memory`.",
            (Ending::Unschedulable(_), _) => {
                "\nLower `executor.resources` or --parallelism, or wait longer with `executor.scheduleTimeoutSeconds`."
            }
            _ => "",
        };
        let error = ending.into_result(&name, "").expect_err("success is dealt with above");
        Coded::new(error.code, format!("{error}{advice}"))
    }
}

impl LogProgress {
    fn read_line(&mut self, line: &str, operator: &dyn Operator) {
        match serde_json::from_str(line) {
            Ok(Record { answered: Some(order), .. }) => drop(self.answered.insert(order)),
            Ok(Record { unit: Some(unit), doing: Some(doing), .. }) => operator.notify(Event::Progress { unit, doing }),
            Ok(Record { code: Some(code), message, .. }) => self.error = Some(Coded::new(code, message)),
            Ok(Record { level, message, .. }) => match level.as_str() {
                // The command says itself that it is stopping, and one Pod's stop is not the command's.
                "WARN" if message == STOPPING => {}
                "ERROR" | "WARN" => tracing::warn!("{message}"),
                "INFO" => tracing::info!("{message}"),
                _ => tracing::debug!("{message}"),
            },
            Err(_) if line.trim().is_empty() => {}
            Err(_) => {
                self.last_lines.push_back(line.to_owned());
                if self.last_lines.len() > LAST_LINES {
                    self.last_lines.pop_front();
                }
            }
        }
    }
}
