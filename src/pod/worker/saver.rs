//! Saves each state to its ConfigMap. One that can't go there is kept in a Secret, and the engine is stopped before
//! it makes more that nobody would know of.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, warn};

use crate::engine::State;
use crate::error::{Code, Coded};
use crate::files::digest;
use crate::pod::Objects;
use crate::pod::stored::{Stored, compress};
use crate::runner::StateSaver;

/// A connection that has gone silent must not hold up the attempts that would succeed.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(30);

pub struct ConfigMapSaver {
    objects: Objects,
    first: State,
    /// Stops the engine.
    stop: CancellationToken,
    /// The Secret for a state that may not replace the stored one. Each run has its own.
    rescue: String,
    progress: Mutex<Progress>,
}

struct Progress {
    /// Digests of what may be overwritten: the text that was stored last, and every one sent since, answered or not.
    own: HashSet<String>,
    /// Why the newest state is not in the ConfigMap, and where it is.
    trouble: Option<String>,
    is_compact: bool,
}

impl ConfigMapSaver {
    pub fn new(objects: Objects, stored: &Stored, first: State, stop: CancellationToken) -> Self {
        let trouble = stored.overflows.then(|| kept(&too_large(&objects), &objects.names.overflow()));
        let progress = Progress { own: [digest(&stored.text)].into(), trouble, is_compact: false };
        let rescue = format!("{}.rescue-{}", objects.names.state, &uuid::Uuid::new_v4().to_string()[..8]);
        Self { objects, first, stop, rescue, progress: Mutex::new(progress) }
    }

    /// The state that the run began with.
    pub fn first(&self) -> &State {
        &self.first
    }

    /// Fails unless the ConfigMap has the last state that was saved.
    pub async fn verdict(&self) -> Result<()> {
        self.progress.lock().await.trouble.clone().map_or(Ok(()), |trouble| Err(anyhow::anyhow!(trouble)))
    }

    /// Returns the trouble, if the state did not go to the ConfigMap.
    async fn place(&self, state: &State, progress: &mut Progress) -> Result<Option<String>> {
        let name = &self.objects.names.state;
        let is_ours = |stored: &Stored| stored.text.is_empty() || progress.own.contains(&digest(&stored.text));
        let stored = match self.objects.stored().await {
            Ok(stored) if is_ours(&stored) => stored,
            Err(error) if Code::of(&error) != Code::UnreadableState => return Err(error),
            _ => {
                let why = format!("something else has written to ConfigMap {name}, and its state was not overwritten");
                return self.set_aside(state, &why).await.map(Some);
            }
        };
        let text = if state.bytes().len() > stored.room() { state.compact() } else { state.clone().into() };
        progress.own.insert(digest(&text));
        if text.len() > stored.room() {
            return self.overflow(state, &text, &stored).await.map(Some);
        }
        if text.len() < state.bytes().len() && !std::mem::replace(&mut progress.is_compact, true) {
            warn!("The state has passed the 1 MiB limit of ConfigMap {name}, and fits only without its indentation.");
        }
        match self.objects.replace_state(&stored, &text).await {
            Ok(()) => progress.own = [digest(&text)].into(),
            // The API server refuses this very content, or any.
            Err(error) if Code::of(&error) == Code::ConfigurationProblem => {
                return self.set_aside(state, &format!("{error:#}")).await.map(Some);
            }
            Err(error) => return Err(error),
        }
        if stored.overflows {
            // It is obsolete already, so a failure costs only space.
            let _ = self.objects.clear_overflow().await;
        }
        Ok(None)
    }

    /// A run that only deletes or updates goes on, since that is the way back under the limit.
    async fn overflow(&self, state: &State, text: &str, stored: &Stored) -> Result<String> {
        if stored.config_map.is_none() {
            return self.set_aside(state, &too_large(&self.objects)).await;
        }
        if state.instances().iter().any(|instance| !self.first.tracks(instance)) {
            self.stop.cancel();
        }
        let secret = self.objects.names.overflow();
        self.keep(state, text.as_bytes(), &secret, stored.overflow_metadata(), &too_large(&self.objects)).await
    }

    async fn set_aside(&self, state: &State, why: &str) -> Result<String> {
        self.stop.cancel();
        self.keep(state, state.bytes(), &self.rescue, json!({}), why).await
    }

    async fn keep(&self, state: &State, bytes: &[u8], secret: &str, metadata: Value, why: &str) -> Result<String> {
        let Some(data) = compress(bytes)? else {
            self.stop.cancel();
            let new = state.instances().iter().filter(|instance| !self.first.tracks(instance));
            let addresses: String = new.map(|instance| format!("\n  {}", instance.address)).collect();
            return Ok(format!(
                "{why}. Even compressed it fits no Secret, so it is NOT saved. Look in the cloud for what this run \
                 has made:{addresses}"
            ));
        };
        self.objects.put_secret(secret, json!({"metadata": metadata, "data": data})).await.context(why.to_owned())?;
        Ok(kept(why, secret))
    }
}

#[async_trait]
impl StateSaver for ConfigMapSaver {
    async fn save(&self, _: &str, state: &State) -> Result<()> {
        let mut progress = self.progress.lock().await;
        let placed = tokio::time::timeout(LONGEST_ATTEMPT, self.place(state, &mut progress)).await;
        let trouble = placed.context("the API server does not answer")?.map_err(worth_repeating)?;
        match &trouble {
            None => debug!("Saved the state with serial {}.", state.serial()),
            Some(news) if trouble != progress.trouble => error!("{news}"),
            Some(_) => {}
        }
        progress.trouble = trouble;
        Ok(())
    }
}

/// Even a refusal may pass: tokens are rotated, and Roles are put back.
pub fn worth_repeating(error: anyhow::Error) -> anyhow::Error {
    match Code::of(&error) {
        Code::ConfigurationProblem | Code::UnreadableState => error,
        _ => Coded::new(Code::Store, format!("{error:#}")).into(),
    }
}

fn too_large(objects: &Objects) -> String {
    format!("the state is too large for ConfigMap {}, whose limit is 1 MiB", objects.names.state)
}

fn kept(why: &str, secret: &str) -> String {
    format!("{why}. This run's state is kept in Secret {secret}; docs/terraformer.md says how to go on.")
}
