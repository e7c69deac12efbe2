//! Saves each state to its ConfigMap. One that can't go there is kept in a Secret, and the engine is stopped before
//! it makes more that nobody would know of.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use k8s_openapi::ByteString;
use serde_json::json;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, warn};

use crate::engine::State;
use crate::error::{Code, Coded};
use crate::files::digest;
use crate::gzip;
use crate::pod::terraformer::Objects;
use crate::pod::terraformer::stored::{Form, SIZE_LIMIT, Stored, fit, unpack};
use crate::runner::StateSaver;

/// A connection that has gone silent must not hold up the attempts that would succeed.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(30);
const COMPRESSED_KEY: &str = "terraform.tfstate.gz";
/// The list goes into an annotation, and those may take 256 KiB in all.
const MOST_ADDRESSES: usize = 200;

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
    /// Why the newest state is not in the ConfigMap as plain text, and where it is.
    problem: Option<String>,
    is_compact: bool,
}

impl ConfigMapSaver {
    pub fn new(objects: Objects, stored: &Stored, first: State, stop: CancellationToken) -> Self {
        let problem = unpack(stored.text.as_bytes()).map(|_| packed(&objects));
        let progress = Progress { own: [digest(&stored.text)].into(), problem, is_compact: false };
        let rescue = format!("{}.rescue-{}", objects.names.state, &uuid::Uuid::new_v4().to_string()[..8]);
        Self { objects, first, stop, rescue, progress: Mutex::new(progress) }
    }

    /// The state that the run began with.
    pub fn first(&self) -> &State {
        &self.first
    }

    /// Fails unless the ConfigMap has the last state that was saved, as plain text.
    pub async fn verdict(&self) -> Result<()> {
        self.progress.lock().await.problem.clone().map_or(Ok(()), |problem| Err(anyhow::anyhow!(problem)))
    }

    /// Returns the problem, if the state did not go to the ConfigMap as plain text.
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
        let Some((form, text)) = fit(state, stored.room())? else {
            return self.set_aside(state, &too_large(&self.objects)).await.map(Some);
        };
        progress.own.insert(digest(&text));
        // A run that only deletes or updates goes on, since that is the way back under the limit.
        if form == Form::Packed && !self.made(state).is_empty() {
            self.stop.cancel();
        }
        if form == Form::Compact && !std::mem::replace(&mut progress.is_compact, true) {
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
        Ok((form == Form::Packed).then(|| packed(&self.objects)))
    }

    async fn set_aside(&self, state: &State, why: &str) -> Result<String> {
        self.stop.cancel();
        let (made, bytes) = (self.made(state), gzip::compress(state.bytes())?);
        let problem = if bytes.len() <= SIZE_LIMIT {
            let fields = json!({"data": {COMPRESSED_KEY: ByteString(bytes)}});
            self.objects.put_secret(&self.rescue, fields).await.context(why.to_owned())?;
            format!("{why}. This run's state is kept in Secret {}; docs/terraformer.md says how to go on.", self.rescue)
        } else {
            let addresses: String = made.iter().take(MOST_ADDRESSES).map(|address| format!("\n  {address}")).collect();
            format!(
                "{why}. Even compressed it fits no Secret, so it is NOT saved. Look in the cloud for what this run \
                 has made:{addresses}"
            )
        };
        if !made.is_empty() {
            self.objects.mark_incomplete(&problem).await.with_context(|| problem.clone())?;
        }
        Ok(problem)
    }

    /// The addresses of the objects that this run has created.
    fn made<'a>(&self, state: &'a State) -> Vec<&'a str> {
        let new = state.instances().iter().filter(|instance| !self.first.tracks(instance));
        new.map(|instance| instance.address.as_str()).collect()
    }
}

#[async_trait]
impl StateSaver for ConfigMapSaver {
    async fn save(&self, _: &str, state: &State) -> Result<()> {
        let mut progress = self.progress.lock().await;
        let placed = tokio::time::timeout(LONGEST_ATTEMPT, self.place(state, &mut progress)).await;
        let problem = placed.context("the API server does not answer")?.map_err(as_retryable)?;
        match &problem {
            None => debug!("Saved the state with serial {}.", state.serial()),
            Some(news) if problem != progress.problem => error!("{news}"),
            Some(_) => {}
        }
        progress.problem = problem;
        Ok(())
    }
}

/// Even a refusal may pass: tokens are rotated, and Roles are put back.
pub fn as_retryable(error: anyhow::Error) -> anyhow::Error {
    match Code::of(&error) {
        Code::ConfigurationProblem | Code::UnreadableState | Code::NeedsRecovery => error,
        _ => Coded::new(Code::Store, format!("{error:#}")).into(),
    }
}

fn too_large(objects: &Objects) -> String {
    format!("the state is too large for ConfigMap {}, whose limit is 1 MiB", objects.names.state)
}

fn packed(objects: &Objects) -> String {
    format!(
        "{}. All of it is saved there, but compressed, which only hullctl can read. Remove resources from the module \
         and apply, or destroy.",
        too_large(objects)
    )
}
