//! Asking the cloud what it has, through the provider's `inventory` module.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::{join_all, try_join_all};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::fleet::Command;
use super::variables::recorded_inputs;
use super::wanted::Wanted;
use crate::config::{BASE, Provider, Step};
use crate::engine::{Job, ModuleSource, State, Variables};
use crate::error::{Code, OrCode};
use crate::runner::{CheckRunner, Key, Phase};
use crate::schedule::{CloudObject, Listing, address_tag, tracked_ids};
use crate::shutdown::unless_stopped;
use crate::store::{ClusterRecord, Ledger};

/// The module's folder, and the name of its jobs.
pub(super) const INVENTORY: &str = "inventory";

/// How both engines refuse to import what is gone.
pub(super) const GONE: &str = "Cannot import non-existent remote object";

/// The module with the variables that say which cluster it is about.
pub(super) struct Source {
    module: Arc<ModuleSource>,
    variables: Variables,
}

pub(super) struct Inventory<'a> {
    command: Command<'a>,
    source: Source,
    planner: Arc<CheckRunner>,
    pub uuid: String,
    /// The ids that states had when the command began. A listing may still show those that it has deleted since.
    first_ids: BTreeSet<String>,
}

/// What a listing is for, which decides what it has beside the cluster's own objects.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Purpose {
    Strays,
    /// With other clusters of this prefix.
    Bootstrap,
    /// With the account.
    Recovery,
    /// With the account, and what Kubernetes has made.
    Destroy,
}

/// An object to look up.
#[derive(Clone, Serialize)]
pub(super) struct Sought {
    #[serde(rename = "type")]
    resource_type: String,
    id: Option<String>,
    unit: Option<String>,
    address: Option<String>,
    /// By address, those of its unit's state.
    ids: BTreeMap<String, String>,
}

/// By the key of what was sought: `None` if it doesn't exist. One that the module can't look up is left out.
pub(super) type Answers = BTreeMap<String, Option<CloudObject>>;

impl Source {
    pub fn wanted(wanted: &Wanted) -> Result<Option<Self>> {
        let module = wanted.cluster.provider.inventory(&wanted.record.layout).or_code(Code::InvalidInput)?;
        Ok(module.map(|module| Self { module: Arc::new(module), variables: wanted.base_variables() }))
    }

    /// With the variables that the base was built with, also once that is deleted. Without `today`, the stored module.
    pub async fn recorded(ledger: &Ledger, layout: &str, today: Option<&Provider>) -> Result<Option<Self>> {
        let today = today.map(|provider| provider.inventory(layout)).transpose().or_code(Code::InvalidInput)?;
        if matches!(today, Some(None)) {
            return Ok(None);
        }
        let (stored, variables) = if ledger.unit(BASE).record.is_some() {
            recorded_inputs(ledger, BASE).await?
        } else {
            let last = ledger.history(BASE).await?.into_iter().rev().find_map(|(_, past)| past?.record);
            let Some(record) = last else { return Ok(None) };
            ledger.resolve(&record.inputs).await?
        };
        let module = today.flatten().or_else(|| stored.beside(layout, INVENTORY));
        Ok(module.map(|module| Self { module: Arc::new(module), variables }))
    }
}

impl Sought {
    pub fn at(ledger: &Ledger, unit: &str, address: &str) -> Self {
        let resource = address.split('[').next().unwrap_or_default();
        let resource_type = resource.rsplit('.').nth(1).unwrap_or_default().to_owned();
        let (ids, unit, address) = (ids_of(ledger, unit), Some(unit.to_owned()), Some(address_tag(address)));
        Self { resource_type, id: None, unit, address, ids }
    }

    fn of(ledger: &Ledger, object: &CloudObject) -> Self {
        let CloudObject { resource_type, id, unit, address, .. } = object.clone();
        let ids = ids_of(ledger, unit.as_deref().unwrap_or_default());
        Self { resource_type, id: Some(id).filter(|id| !id.is_empty()), unit, address, ids }
    }
}

fn ids_of(ledger: &Ledger, unit: &str) -> BTreeMap<String, String> {
    let stored = ledger.unit(unit);
    let instances = stored.state.iter().flat_map(State::instances);
    instances.filter_map(|one| Some((address_tag(&one.address), one.id.clone()?))).collect()
}

impl<'a> Inventory<'a> {
    pub fn open(command: Command<'a>, record: &ClusterRecord, source: Option<Source>) -> Result<Option<Self>> {
        let (Some(source), ledger) = (source, &command.session.ledger) else { return Ok(None) };
        if command.options.skip_inventory {
            tracing::warn!("The cloud is not asked for strays, nor for what Kubernetes has left.");
            return Ok(None);
        }
        let key = Key {
            phase: Phase::Check,
            provider: record.provider.clone(),
            prefix: ledger.prefix().to_owned(),
            layout: record.layout.clone(),
            step: Step::BaseInfrastructure,
            unit: INVENTORY.to_owned(),
        };
        let planner = command.registry.check_runner(key, |builder| builder.module(source.module.clone()))?;
        Ok(Some(Self { command, source, planner, uuid: record.uuid.clone(), first_ids: tracked_ids(&ledger.units()) }))
    }

    /// Each of its objects is confirmed.
    pub async fn list(&self, purpose: Purpose) -> Result<Listing> {
        let ledger = &self.command.session.ledger;
        let known = &tracked_ids(&ledger.units()) | &self.first_ids;
        let question = json!({"purpose": purpose, "known": known, "base": ids_of(ledger, BASE)});
        let listed = async {
            let mut listing: Listing = match self.ask("listing", question.clone(), "listing").await {
                // An object can vanish between the request that lists it and the one that describes it.
                Err(error) if Code::of(&error) == Code::Engine => self.ask("listing", question, "listing").await?,
                answer => answer?,
            };
            let doubtful = listing.objects.extract_if(.., |one| one.unconfirmed).enumerate();
            let sought = doubtful.map(|(key, one)| (key.to_string(), Sought::of(ledger, &one))).collect();
            let confirmed = self.find(sought, &listing).await?;
            listing.objects.extend(confirmed.into_values().flatten().filter(|one| !known.contains(&one.id)));
            anyhow::Ok(listing)
        };
        listed.await.context("can't list the cluster's objects in the cloud (--skip-inventory does without)")
    }

    /// All at once, or else one by one: many data sources fail where they find nothing.
    pub async fn find(&self, sought: BTreeMap<String, Sought>, listing: &Listing) -> Result<Answers> {
        let ask = async |sought: Value| match self.ask::<Answers>("sought", sought, "found").await {
            Err(error) if listing.not_found.iter().any(|text| format!("{error:#}").contains(text)) => Ok(None),
            answers => answers.map(Some),
        };
        if sought.is_empty() {
            return Ok(Answers::new());
        }
        if sought.len() > 1
            && let Some(answers) = ask(json!(sought)).await?
        {
            return Ok(answers);
        }
        let ask = &ask;
        let each = sought.into_iter().map(|(key, one)| async move {
            anyhow::Ok(ask(json!({&key: one})).await?.unwrap_or_else(|| [(key, None)].into()))
        });
        Ok(try_join_all(each.collect::<Vec<_>>()).await?.into_iter().flatten().collect())
    }

    /// Gives the cloud the time to show what has happened so far.
    pub async fn wait_out_lag(&self, listing: &Listing) -> Result<()> {
        let pause = tokio::time::sleep(Duration::from_secs(listing.lag_seconds));
        Ok(unless_stopped(self.command.session.shutdown.token(), pause).await?)
    }

    /// Imports each into a state of its own, and destroys that.
    pub async fn delete(&self, objects: &[CloudObject]) -> Vec<Result<()>> {
        let (executor, control) = (&self.command.registry.context().executor, &self.command.session.control(INVENTORY));
        // An import needs a block of the type, and doesn't mind that it is empty. A plan would.
        let types: BTreeMap<_, _> = objects.iter().map(|one| (&one.resource_type, json!({"stray": {}}))).collect();
        let blocks = json!({"resource": types}).to_string();
        let with_blocks = &Arc::new(self.source.module.with_file("hullctl_strays.tf.json", blocks));
        let delete = async |CloudObject { resource_type, id, .. }: &CloudObject| {
            let import = ["import", "-input=false", &format!("{resource_type}.stray"), id].map(String::from);
            let job = Job { module: with_blocks.clone(), ..self.job() };
            let state = match executor.edit_state(&job, &import, control).await {
                Err(error) if format!("{error:#}").contains(GONE) => return Ok(()),
                state => Some(state?),
            };
            self.command.lock.context("only the lock's holder deletes")?.confirm().await?;
            tracing::info!("Deleting {resource_type} {id}, which is in no state.");
            let destroy = ["destroy", "-auto-approve", "-input=false"].map(String::from);
            executor.edit_state(&Job { state, ..self.job() }, &destroy, control).await.map(drop)
        };
        let delete = &delete;
        let each = objects.iter().map(|one| async move {
            delete(one).await.with_context(|| format!("can't delete {} {}", one.resource_type, one.id))
        });
        join_all(each.collect::<Vec<_>>()).await
    }

    /// One that asks nothing.
    fn job(&self) -> Job {
        let mut job = Job::new(INVENTORY, self.source.module.clone(), self.source.variables.clone(), None);
        job.variables.extend([("listing".to_owned(), Value::Null), ("sought".to_owned(), json!({}))]);
        job
    }

    async fn ask<T: DeserializeOwned + Default>(&self, variable: &str, question: Value, output: &str) -> Result<T> {
        let mut job = self.job();
        job.variables.insert(variable.to_owned(), question);
        let answer = match self.planner.plan_job(&job).await?.outputs.remove(output) {
            Some(answer) => serde_json::from_value(answer.value).map_err(anyhow::Error::from),
            None if !job.module.declares("sought") && variable == "sought" => Ok(T::default()),
            None => Err(anyhow::anyhow!("it is missing or null")),
        };
        answer.with_context(|| format!("can't use the output `{output}` of {INVENTORY}/")).or_code(Code::InvalidInput)
    }
}
