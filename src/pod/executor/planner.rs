//! The one Pod that answers all of a command's orders but its applies.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use tokio::sync::Mutex;

use super::launch::{Launcher, Role};
use super::protocol::{Answer, Order, answer_letter};
use super::remote::Remote;
use crate::encryption::Keyring;
use crate::engine::ModuleSource;
use crate::error::{Code, Coded};
use crate::pod::Ending;

/// How many Pods one order is given to, if they idle out or are evicted.
const TRIES: usize = 3;

pub struct Planner {
    pub role: Role,
    current: Mutex<Option<Arc<Remote>>>,
    orders: AtomicUsize,
    keyring: Option<Arc<Keyring>>,
}

impl Planner {
    pub fn new(role: Role, keyring: Option<Arc<Keyring>>) -> Self {
        Self { role, current: Mutex::default(), orders: AtomicUsize::default(), keyring }
    }

    /// Dropping this leaves the Pod at work until it is removed.
    pub async fn ask(&self, launcher: &Launcher, module: Option<&ModuleSource>, order: &Order) -> Result<Answer> {
        let mut tries = 1..TRIES;
        loop {
            let remote = self.running(launcher, &order.setup.prefix).await?;
            let letter = format!("order-{}", self.orders.fetch_add(1, Ordering::Relaxed));
            let exchange = async {
                if let Err(ending) = remote.send_keyring().await? {
                    return Ok(Err(ending));
                }
                if let Some(module) = module {
                    remote.send_module(module).await?;
                }
                remote.mailbox.put_order(&letter, order).await?;
                remote.answer(&letter).await
            };
            match exchange.await? {
                Ok(answer) => {
                    // Or a command would gather two Secrets for each plan. What stays here goes with the Pod.
                    let _ = futures::join!(remote.mailbox.discard(&letter), async {
                        remote.mailbox.discard(&answer_letter(&letter)).await
                    });
                    return Ok(answer);
                }
                Err(Ending::Exited { code: 0, .. } | Ending::Disrupted(_)) if tries.next().is_some() => {}
                // That code means the command's own stop, after which a missing plan is no error.
                Err(ending @ Ending::Disrupted(_)) => {
                    return Err(Coded { code: Code::Other, ..remote.explain(ending) }.into());
                }
                Err(ending) => return Err(remote.explain(ending).into()),
            }
        }
    }

    async fn running(&self, launcher: &Launcher, prefix: &str) -> Result<Arc<Remote>> {
        let mut current = self.current.lock().await;
        match current.as_ref().filter(|remote| !remote.has_ended()) {
            Some(remote) => Ok(remote.clone()),
            None => {
                Ok(current.insert(Arc::new(launcher.start(self.role, prefix, self.keyring.clone()).await?)).clone())
            }
        }
    }
}
