//! The half of a runner that plans. It has no way to apply.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};
use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use serde_json::json;

use super::builder::UnitSpec;
use super::hook::HookNode;
use super::{Context, Control, SummaryEntry};
use crate::config::{MASTERS, NodeTemplate, Step};
use crate::engine::{Action, Change, Instance, Job, ModuleSource, Plan, PlanValue, Reading, State, Variables};
use crate::error::{Code, Coded, fail};
use crate::files::digest;
use crate::schedule::{Assessment, Facts, Finding, HookUse, KUBERNETES_NODE, ProviderRules, Work, assess};
use crate::shutdown::{ShutdownHook, unless_stopped};
use crate::store::{NodeAction, StoredUnit};

/// How both engines word their refusal.
const PREVENT_DESTROY: &str = "cannot be destroyed";

/// Transient errors get two more tries.
pub(super) const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(2)).with_factor(3.0).with_max_times(2).with_jitter();

/// Plans one unit, and has no way to apply. It needs no lock.
pub struct CheckRunner {
    pub(super) context: Arc<Context>,
    pub(super) spec: UnitSpec,
    pub(super) control: Control,
    module: Arc<ModuleSource>,
    /// To tell what `replace` has already replaced.
    first_state: Option<State>,
}

/// A unit's plan, with what it was made from. A [`Runner`](super::Runner) can apply it.
#[derive(Clone)]
pub struct UnitPlan {
    /// What was planned.
    pub job: Job,
    /// The executor's plan.
    pub plan: Plan,
    /// What the plan means for the unit. A `UnitPlan` dereferences to it.
    pub assessment: Assessment,
    /// Its disruptive changes are those that came back right after they were last applied.
    pub(crate) recurs: bool,
    /// The file and the templates say of it what they did when it was last in sync.
    pub(crate) file_is_unchanged: bool,
    /// The engine's and the hooks'.
    pub warnings: Vec<String>,
    /// What differs between the Kubernetes Node and its template.
    pub(super) template_drift: Option<Change>,
    /// What the hooks will do to a machine that stays.
    hook_changes: Vec<Change>,
}

impl Deref for UnitPlan {
    type Target = Assessment;

    fn deref(&self) -> &Assessment {
        &self.assessment
    }
}

impl CheckRunner {
    pub(super) fn new(context: Arc<Context>, spec: UnitSpec, module: Arc<ModuleSource>, control: Control) -> Self {
        Self { first_state: context.ledger.unit(&spec.name).state.clone(), context, spec, control, module }
    }

    /// The unit's name.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub(crate) fn rules(&self) -> &ProviderRules {
        &self.spec.rules
    }

    /// The builder's.
    pub(crate) fn variables(&self) -> &Variables {
        &self.spec.variables
    }

    /// Plans on a private copy of the state, with the builder's variables.
    pub async fn plan(&self) -> Result<UnitPlan> {
        self.plan_with(self.spec.variables.clone(), None).await
    }

    /// Keeps `earlier` if nothing that it was made from has changed.
    pub async fn plan_with(&self, variables: Variables, earlier: Option<UnitPlan>) -> Result<UnitPlan> {
        let job = self.job(variables)?;
        if let Some(earlier) = earlier.filter(|earlier| earlier.job.same_inputs(&job)) {
            return self.assessed(earlier);
        }
        let plan = match &self.spec.stored_module {
            Some(stored_module) => self.plan_deletion(&job, stored_module).await?,
            None => self.plan_job(&job).await?,
        };
        self.complete(job, plan).await
    }

    /// The job of a node that only the cloud can have changed since it was last in sync.
    pub(crate) fn settled_job(&self, variables: Variables) -> Option<Job> {
        let (stored, job) = (self.stored(), self.job(variables).ok()?);
        let record = stored.record.as_ref().filter(|record| record.complete && record.attempt.is_none())?;
        let is_plain = self.is_node() && !job.destroy && job.replace.is_empty() && job.state.is_some();
        (is_plain && record.inputs.variables == job.declared_variables()).then_some(job)
    }

    /// Takes a plan that another engine has made for a [`settled_job`](Self::settled_job), unless the templates or the
    /// plugins have changed.
    pub(crate) async fn adopt(&self, job: Job, plan: Plan) -> Option<Result<UnitPlan>> {
        let is_as_recorded = self.stored().record.as_ref()?.inputs.module == job.module.id_with(Some(&plan.pins));
        if is_as_recorded { Some(self.complete(job, plan).await) } else { None }
    }

    pub(crate) async fn plan_once(&self, job: &Job) -> Result<Plan> {
        self.context.executor.plan(job, &self.control).await
    }

    /// Adds the assessment, and what hooks know of the node.
    async fn complete(&self, job: Job, plan: Plan) -> Result<UnitPlan> {
        let (assessment, warnings) = (Assessment::default(), plan.changes.warnings.clone());
        let mut planned = self.assessed(UnitPlan {
            job,
            plan,
            assessment,
            recurs: false,
            file_is_unchanged: false,
            warnings,
            template_drift: None,
            hook_changes: Vec::new(),
        })?;
        let keeps_its_machine = matches!(planned.disturbance, None | Some(NodeAction::Update));
        if !keeps_its_machine || !self.stored().is_complete() || self.spec.hooks.is_empty() {
            return Ok(planned);
        }
        planned.hook_changes = self.spec.hooks.changes(&self.hook_node()).await;
        let mut planned = self.assessed(planned)?;
        // Any other step ends with the template applied and the node ready.
        if planned.assessment.steps != [Work::Update] {
            return Ok(planned);
        }
        self.observe_node(&mut planned).await?;
        self.assessed(planned)
    }

    /// By what the store has now.
    pub(crate) fn assess(&self, finding: Finding) -> Assessment {
        self.assess_with(finding, &self.spec.own_changes)
    }

    /// Why the node is not ready, if it isn't.
    pub(crate) async fn survey(&self) -> Result<Option<String>> {
        self.spec.hooks.survey(&self.hook_node()).await
    }

    pub(crate) fn summary_entry(&self, assessment: &Assessment) -> SummaryEntry {
        let (proposal, starts) = (assessment.proposal.clone(), assessment.steps.contains(&Work::Start));
        SummaryEntry { proposal, node: self.spec.node.clone(), action: assessment.action, starts }
    }

    pub(super) fn stored(&self) -> Arc<StoredUnit> {
        self.context.ledger.unit(self.name())
    }

    pub(super) fn hook_node(&self) -> HookNode {
        let (group, index, zone) =
            self.spec.node.clone().map(|node| (node.group, node.index, node.zone)).unwrap_or_default();
        let stored = self.stored();
        HookNode {
            name: self.name().to_owned(),
            role: role(&group).to_owned(),
            never_ready: stored.record.as_ref().is_none_or(|record| record.never_ready || !record.complete),
            template: self.spec.template.clone(),
            outputs: stored.outputs(false),
            keeps_running: false,
            lock: Default::default(),
            group,
            index,
            zone,
        }
    }

    /// Waits before another try and gives the error back; or fails with it, if it is not transient or no try is left.
    pub(super) async fn pause_to_retry(&self, error: Error, pauses: &mut ExponentialBackoff) -> Result<Error> {
        let Some(pause) = pauses.next().filter(|_| Code::of(&error).is_transient()) else { return Err(error) };
        let (unit, cause) = (self.name(), error.to_string());
        let cause = cause.lines().next().unwrap_or_default();
        tracing::warn!(unit, "{unit}: trying again in {} s after: {cause}", pause.as_secs());
        unless_stopped(&self.control.stop, tokio::time::sleep(pause)).await?;
        Ok(error)
    }

    fn job(&self, variables: Variables) -> Result<Job> {
        let stored = self.stored();
        stored.check_usable(self.name())?;
        let state = stored.state.clone().or(self.spec.initial_state.clone());
        let is_untouched = |address: &&String| {
            let mut first = self.first_state.iter().flat_map(State::instances).filter(|one| one.address == **address);
            first.all(|one| state.as_ref().is_some_and(|state| state.tracks(one)))
        };
        let power = self.rules().power.as_ref().filter(|_| self.is_node() && state.is_some());
        Ok(Job {
            destroy: self.spec.phase.preset().deletes,
            replace: self.spec.replace.iter().filter(is_untouched).cloned().collect(),
            reading: Reading { attribute: power.map(|power| power.attribute.clone()), ..self.spec.reading.clone() },
            ..Job::new(self.name(), self.module.clone(), variables, state)
        })
    }

    pub(crate) async fn plan_job(&self, job: &Job) -> Result<Plan> {
        let mut pauses = RETRIES.build();
        loop {
            match self.plan_once(job).await {
                Ok(plan) => return Ok(plan),
                Err(error) => self.pause_to_retry(error, &mut pauses).await?,
            };
        }
    }

    /// With templates other than the stored ones. It never falls back on those, or a typo would get round a guard.
    async fn plan_deletion(&self, job: &Job, stored_module: &Arc<ModuleSource>) -> Result<Plan> {
        const WAY_ON: &str = "Mend them, or pass --stored-templates to delete with those that it was built with.";
        let plan = self.plan_job(job).await.map_err(|error| match Coded::from(&error) {
            guarded if guarded.message.contains(PREVENT_DESTROY) => Coded { code: Code::Refused, ..guarded },
            own if matches!(own.code, Code::Engine | Code::ConfigurationProblem | Code::InvalidInput) => Coded {
                message: format!("{}\nToday's templates can't plan its deletion. {WAY_ON}", own.message),
                ..own
            },
            other => other,
        })?;
        let Some(absent) = plan.changes.vanished.first() else { return Ok(plan) };
        let seen = match self.plan_job(&Job { module: stored_module.clone(), ..job.clone() }).await {
            Ok(stored) => stored.changes.resources,
            Err(error) if Code::of(&error).is_transient() || Code::of(&error) == Code::Interrupted => {
                return Err(error);
            }
            Err(_) if self.spec.assumes_absent => Vec::new(),
            Err(_) => fail!(
                Refused,
                "today's templates find no {absent}, and the stored ones can't plan, so nothing shows that both look in \
                 the same account and region. If it really is gone, pass --assume-absent."
            ),
        };
        let mut lost =
            job.state.iter().flat_map(State::instances).filter(|one| plan.changes.vanished.contains(&one.address));
        if let Some(Instance { address, .. }) = lost.find(|one| seen.iter().any(|change| change.concerns(one))) {
            fail!(
                Refused,
                "today's templates find no {address}, which the stored ones still see: they probably look in another \
                 account or region. {WAY_ON}"
            );
        }
        Ok(plan)
    }

    async fn observe_node(&self, planned: &mut UnitPlan) -> Result<()> {
        let (hooks, node) = (&self.spec.hooks, self.hook_node());
        let (drift, unready) = futures::join!(hooks.drift(&node), hooks.unready_reasons(&node));
        planned.warnings.extend(unready);
        match drift {
            Ok(drift) if drift.is_empty() => {}
            Ok(drift) => {
                let address = format!("{KUBERNETES_NODE}.{}", self.name());
                planned.template_drift = Some(Change::plain(address, Action::Update, drift));
            }
            // With no template to hold a Node to, the API's absence must not hide the cloud's drift.
            Err(error) if self.spec.template == NodeTemplate::default() => planned.warnings.push(format!("{error:#}")),
            Err(error) => {
                return Err(error.context("can't compare the Node with nodeTemplate; --skip-hooks leaves that out"));
            }
        }
        Ok(())
    }

    fn assessed(&self, planned: UnitPlan) -> Result<UnitPlan> {
        let UnitPlan { job, plan, .. } = &planned;
        let own = self.spec.own_changes.iter().chain(&planned.hook_changes).chain(&planned.template_drift);
        let own: Vec<_> = own.cloned().collect();
        let mut assessment = self.assess_with(Finding::Planned(&plan.changes), &own);
        assessment.refusal.clone().map_or(Ok(()), |refusal| Err(Coded::from(refusal)))?;
        let cloud_config = job.variables.get("secrets").map(|secrets| &secrets["cloudConfig"]);
        assessment.proposal.cloud_config = digest(json!([job.reading.key, cloud_config]).to_string());
        let (stored, mut recurs, mut file_is_unchanged) = (self.stored(), false, false);
        if let Some(record) = stored.record.as_ref().filter(|record| record.complete && !job.destroy) {
            let variables = job.declared_variables();
            // New templates can bring settings that are empty by default.
            let is_same = |name: &&str| {
                let [old, new] =
                    [&record.inputs.variables, &variables].map(|all| PlanValue::from(&json!(all.get(*name))));
                !old.common_with(&new).has(|part| *part == PlanValue::Unknown)
            };
            let (same_file, same_base) =
                (["cluster", "settings", "node"].iter().all(is_same), ["base", "secrets"].iter().all(is_same));
            let same_templates = record.inputs.module == job.module.id_with(Some(&plan.pins));
            file_is_unchanged = same_file && same_templates;
            // A node that is off or not ready yet loses nothing by another try, and has steps that must not be skipped.
            let is_at_rest = assessment.off.is_none() && record.pending_hooks.is_none();
            let disturbing = assessment.disturbing_changes(self.rules());
            let has_come_back = !disturbing.is_empty() && disturbing.keys().all(|aim| record.recurring.contains(aim));
            recurs = file_is_unchanged && same_base && is_at_rest && has_come_back;
            assessment.proposal.from_new_templates =
                same_file && same_base && !same_templates && !plan.changes.is_empty();
        }
        Ok(UnitPlan { assessment, recurs, file_is_unchanged, ..planned })
    }

    fn assess_with(&self, finding: Finding, own_changes: &[Change]) -> Assessment {
        let (stored, spec) = (self.stored(), &self.spec);
        let facts = Facts {
            unit: self.name(),
            is_node: self.is_node(),
            wanted: !spec.phase.preset().deletes,
            stored: &stored,
            state: stored.state.as_ref().or(spec.initial_state.as_ref()),
            moves: stored.leaves_its_zone(spec.node.as_ref()),
            surge: spec.node.as_ref().is_some_and(|node| node.surge),
            hooks: match (spec.hooks.is_empty(), spec.hooks.skipped) {
                (false, _) => HookUse::Run,
                (true, true) => HookUse::Skipped,
                (true, false) => HookUse::None,
            },
            rules: &spec.rules,
            own_changes,
        };
        let mut assessment = assess(facts, finding);
        assessment.proposal.definition = spec.definition.clone();
        assessment
    }

    fn is_node(&self) -> bool {
        self.spec.step != Step::BaseInfrastructure
    }
}

/// `master` or `static`.
pub fn role(group: &str) -> &'static str {
    if group == MASTERS { "master" } else { "static" }
}

#[async_trait]
impl ShutdownHook for CheckRunner {
    async fn shut_down(&self) {
        self.control.stop.cancel();
    }
}
