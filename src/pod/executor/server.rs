//! The Pod's side: takes orders until it has applied, is stopped, or is no longer needed.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use tokio_util::sync::CancellationToken;

use super::mailbox::{Mailbox, ORDER, POD};
use super::protocol::{APPLY, MAKE_KEY, VERSION, answer_letter};
use super::work::OrderHandler;
use crate::error::fail;
use crate::pod::lifecycle::tolerate;

/// A Pod whose command has died ends by itself. A command that only paused, for a question or a drain, starts another.
const IDLE: Duration = Duration::from_secs(120);
const TRY_AGAIN: Duration = Duration::from_secs(10);

/// Runs in the Pod `pod`. An order that fails is answered with its error; an error here means that no answer was given.
pub async fn serve(started_by: &str, namespace: &str, pod: &str, stop: &CancellationToken) -> Result<()> {
    if started_by != VERSION {
        fail!(
            ConfigurationProblem,
            "the image has hullctl {VERSION}, and the command is run by {started_by}. Set `executor.image` to an image \
             of {started_by}."
        );
    }
    let api = Api::<Secret>::namespaced(crate::kubernetes::connect(None, None).await?, namespace);
    let ours = watcher::Config::default().labels(&format!("{POD}={pod},{ORDER}"));
    let mut orders = pin!(watcher(api.clone(), ours).default_backoff().applied_objects());
    let handler = OrderHandler::new(format!("{namespace}/{pod}"), stop.clone())?;
    let (mut seen, mut running) = (HashSet::new(), FuturesUnordered::new());
    let result = loop {
        tokio::select! {
            biased;
            Some(answered) = running.next() => match answered {
                Ok(letter) if letter != APPLY => {}
                last => break last.map(drop),
            },
            () = stop.cancelled(), if running.is_empty() => break Ok(()),
            // An apply is never abandoned over the watch.
            Some(order) = orders.next(), if !stop.is_cancelled() && !seen.contains(APPLY) => match order {
                Ok(order) => {
                    let letter = order.labels().get(ORDER).cloned().unwrap_or_default();
                    if seen.insert(letter.clone()) {
                        running.push(answer(&handler, Mailbox::new(api.clone(), pod, order.labels().clone()), letter));
                    }
                }
                Err(error) => tolerate(error, "the Pod's Secrets").context("its service account lacks a permission")?,
            },
            () = tokio::time::sleep(IDLE), if running.is_empty() => break Ok(()),
        }
    };
    handler.close().await;
    result
}

async fn answer(handler: &OrderHandler, mut mailbox: Mailbox, letter: String) -> Result<String> {
    let answer = if letter == MAKE_KEY {
        Ok(handler.make_key())
    } else {
        mailbox.keyring = handler.keyring(&mailbox).await?;
        let Some(order) = mailbox.get(&letter).await? else { return Ok(letter) };
        handler.execute(order, &mailbox).await
    };
    // A plan that was stopped with its Pod is given to the next one.
    if letter == APPLY || !handler.is_stopped() {
        while let Err(error) = mailbox.put(&answer_letter(&letter), &answer).await {
            if !answer.as_ref().is_err_and(|failure| failure.unsaved.is_some()) {
                return Err(error);
            }
            tracing::warn!("This Pod has the only copy of a state, and stays until it can pass it on: {error:#}");
            tokio::time::sleep(TRY_AGAIN).await;
        }
        tracing::info!(answered = letter, "Answered {letter}.");
    }
    Ok(letter)
}
