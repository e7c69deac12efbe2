//! The half of a runner that plans. It has no way to apply.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Error, Result};
use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use serde_json::{Map, Value};

use super::builder::Spec;
use super::hook::HookNode;
use super::{Context, Control, Intent, SummaryEntry};
use crate::config::{MASTERS, NodeTemplate, Step};
use crate::engine::{Action, Change, Job, ModuleSource, Plan, State};
use crate::error::Code;
use crate::schedule::{Class, Machine, Proposal, Standing};
use crate::shutdown::{ShutdownHook, unless_stopped};
use crate::store::{StoredUnit, is_in_a_cloud};

/// The resource type under which a Node that differs from its template is reported.
const KUBERNETES_NODE: &str = "kubernetes_node";

/// Transient errors get two more tries.
pub(super) const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(2)).with_factor(3.0).with_max_times(2).with_jitter();

pub struct CheckRunner {
    pub(super) context: Arc<Context>,
    pub(super) spec: Spec,
    pub(super) control: Control,
    module: Arc<ModuleSource>,
    /// To tell what `replace` has already replaced.
    first_state: Option<State>,
}

/// A unit's plan, with what it was made from. A [`Runner`](super::Runner) can apply it.
#[derive(Clone)]
pub struct UnitPlan {
    pub job: Job,
    pub plan: Plan,
    pub proposal: Proposal,
    /// What differs between the Kubernetes Node and its template.
    pub(super) template_drift: Vec<String>,
    pub warning: Option<String>,
}

impl CheckRunner {
    pub(super) fn new(context: Arc<Context>, spec: Spec, module: Arc<ModuleSource>, control: Control) -> Self {
        Self { first_state: context.ledger.unit(&spec.name).state.clone(), context, spec, control, module }
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// Plans on a private copy of the state.
    pub async fn plan(&self) -> Result<UnitPlan> {
        let job = self.job()?;
        let mut pauses = RETRIES.build();
        let plan = loop {
            match self.context.executor.plan(&job, &self.control).await {
                Ok(plan) => break plan,
                Err(error) => self.pause_to_retry(error, &mut pauses).await.map(drop)?,
            }
        };
        let mut planned =
            UnitPlan { proposal: self.propose(&plan, &job), job, plan, template_drift: Vec::new(), warning: None };
        let stored = self.stored();
        // Any other change ends with the template applied.
        if stored.is_complete()
            && stored.owed().is_none()
            && !planned.job.destroy
            && planned.proposal.class() <= Some(Class::Harmless)
        {
            match self.spec.hooks.drift(&self.hook_node(stored.outputs(false))).await {
                Ok(drift) => planned.add_template_drift(drift, self.name()),
                // With no template to hold a Node to, the API's absence must not hide the cloud's drift.
                Err(error) if self.spec.template == NodeTemplate::default() => {
                    planned.warning = Some(format!("{error:#}"))
                }
                Err(error) => {
                    return Err(error.context("can't compare the Node with nodeTemplate; --skip-hooks leaves that out"));
                }
            }
        }
        Ok(planned)
    }

    /// `earlier` if nothing that it was made from has changed, or else a new plan.
    pub async fn renew(&self, earlier: Option<UnitPlan>) -> Result<UnitPlan> {
        match earlier {
            Some(earlier) if earlier.job.same_inputs(&self.job()?) => Ok(earlier),
            _ => self.plan().await,
        }
    }

    /// Why the node is not ready, if it isn't.
    pub async fn survey(&self) -> Result<Option<String>> {
        self.spec.hooks.survey(&self.hook_node(self.stored().outputs(false))).await
    }

    pub fn summary_entry(&self, proposal: &Proposal) -> SummaryEntry {
        let intent = match self.stored() {
            _ if self.spec.phase.preset().deletes => Intent::Delete,
            stored if stored.is_complete() || stored.is_left_over() => Intent::Change,
            _ => Intent::Create,
        };
        SummaryEntry { proposal: proposal.clone(), node: self.spec.node.clone(), intent }
    }

    pub(super) fn stored(&self) -> Arc<StoredUnit> {
        self.context.ledger.unit(self.name())
    }

    pub(super) fn hook_node(&self, outputs: Map<String, Value>) -> HookNode {
        let (group, index, zone) =
            self.spec.node.clone().map(|node| (node.group, node.index, node.zone)).unwrap_or_default();
        HookNode {
            name: self.name().to_owned(),
            role: role(&group).to_owned(),
            never_ready: self.stored().record.as_ref().is_none_or(|record| record.never_ready || !record.complete),
            template: self.spec.template.clone(),
            group,
            index,
            zone,
            outputs,
        }
    }

    /// Waits before another try and gives the error back; or fails with it, if it is not transient or no try is left.
    pub(super) async fn pause_to_retry(&self, error: Error, pauses: &mut ExponentialBackoff) -> Result<Error> {
        let Some(pause) = pauses.next().filter(|_| Code::of(&error).is_transient()) else { return Err(error) };
        let cause = error.to_string();
        tracing::warn!(
            unit = self.name(),
            "{}: trying again in {} s after: {}",
            self.name(),
            pause.as_secs(),
            cause.lines().next().unwrap_or_default()
        );
        unless_stopped(&self.control.stop, tokio::time::sleep(pause)).await?;
        Ok(error)
    }

    pub fn machine(&self) -> &Machine {
        &self.spec.machine
    }

    fn job(&self) -> Result<Job> {
        let stored = self.stored();
        stored.check_usable(self.name())?;
        let state = stored.state.clone().or(self.spec.initial_state.clone());
        let is_untouched = |address: &&String| {
            let mut first = self.first_state.iter().flat_map(State::instances).filter(|one| one.address == **address);
            first.all(|one| state.as_ref().is_some_and(|state| state.tracks(one)))
        };
        Ok(Job {
            unit: self.name().to_owned(),
            module: self.module.clone(),
            variables: (self.spec.variables)()
                .with_context(|| format!("can't work out the variables of {}", self.name()))?,
            destroy: self.spec.phase.preset().deletes,
            replace: self.spec.replace.iter().filter(is_untouched).cloned().collect(),
            state,
            reading: crate::engine::Reading {
                outline_is_enough: self.spec.phase != super::Phase::Check,
                ..Default::default()
            },
        })
    }

    fn propose(&self, plan: &Plan, job: &Job) -> Proposal {
        let stored = self.stored();
        let standing = Standing {
            is_node: self.spec.step != Step::BaseInfrastructure,
            // A state that no record accounts for may be that of a machine in service.
            complete: stored.is_complete()
                || stored.record.is_none() && job.state.as_ref().is_some_and(|state| !state.is_empty()),
            moves: stored.leaves_its_zone(self.spec.node.as_ref()),
            recovered: stored.record.as_ref().map(|record| record.recovered.clone()).unwrap_or_default(),
            harmless: self.spec.harmless.clone(),
        };
        let resources = plan.changes.resources.iter().map(|change| (change.clone(), standing.classify(change)));
        let mut changes: Vec<_> = resources.collect();
        if changes.is_empty() {
            changes.extend(plan.changes.outputs.iter().map(|output| (output.clone(), Class::Harmless)));
        }
        Proposal { unit: self.name().to_owned(), changes, left_over: stored.is_left_over(), ..Proposal::default() }
    }
}

/// `master` or `static`.
pub fn role(group: &str) -> &'static str {
    if group == MASTERS { "master" } else { "static" }
}

impl UnitPlan {
    /// Whether the state has cloud resources, and the cloud has none of them.
    pub fn has_all_vanished(&self) -> bool {
        let instances = self.job.state.iter().flat_map(State::instances);
        let mut in_cloud = instances.filter(|one| is_in_a_cloud(&one.resource_type)).peekable();
        in_cloud.peek().is_some() && in_cloud.all(|one| self.plan.changes.vanished.contains(&one.address))
    }

    fn add_template_drift(&mut self, drift: Vec<String>, node: &str) {
        if !drift.is_empty() {
            let change = Change::plain(format!("{KUBERNETES_NODE}.{node}"), Action::Update, drift.clone());
            self.proposal.changes.push((change, Class::Harmless));
        }
        self.template_drift = drift;
    }
}

#[async_trait]
impl ShutdownHook for CheckRunner {
    async fn shut_down(&self) {
        self.control.stop.cancel();
    }
}
