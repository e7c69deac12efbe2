//! The fluent builder of runners.

use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::{Approvals, CheckRunner, Context, Control, Hooks, Key, Phase, Runner, StateSaver};
use crate::config::{NodeTemplate, Step};
use crate::engine::{Change, ModuleSource, Reading, State, Variables};
use crate::schedule::{Destructive, Policy, ProviderRules};
use crate::store::{LockedLedger, NodeRecord};

/// Comes from a [`Registry`](super::Registry), with its phase's preset. Only the module must be given.
pub struct RunnerBuilder {
    module: Option<Arc<ModuleSource>>,
    spec: UnitSpec,
    policy: Policy,
    savers: Vec<Arc<dyn StateSaver>>,
}

/// What a runner plans.
#[derive(Clone)]
pub(super) struct UnitSpec {
    pub name: String,
    pub phase: Phase,
    pub step: Step,
    pub variables: Variables,
    pub initial_state: Option<State>,
    pub node: Option<NodeRecord>,
    pub template: NodeTemplate,
    pub rules: ProviderRules,
    pub reading: Reading,
    pub definition: String,
    pub cloud_config: Option<String>,
    pub own_changes: Vec<Change>,
    pub start_module: Option<Arc<ModuleSource>>,
    pub stored_module: Option<Arc<ModuleSource>>,
    pub assumes_absent: bool,
    pub replace: Vec<String>,
    pub hooks: Hooks,
}

impl RunnerBuilder {
    pub(super) fn new(key: &Key) -> Self {
        let preset = key.phase.preset();
        let spec = UnitSpec {
            name: key.unit.clone(),
            phase: key.phase,
            step: key.step,
            variables: Variables::new(),
            initial_state: None,
            node: None,
            template: NodeTemplate::default(),
            rules: ProviderRules::default(),
            reading: Reading::default(),
            definition: String::new(),
            cloud_config: None,
            own_changes: Vec::new(),
            start_module: None,
            stored_module: None,
            assumes_absent: false,
            replace: Vec::new(),
            hooks: Hooks::default(),
        };
        // To destroy is to approve deletions.
        let destructive = if key.phase == Phase::Destroy { Destructive::Allow } else { Destructive::Ask };
        let policy = Policy {
            destructive,
            skip_on_deny: preset.skip_on_deny,
            allow_left_over: preset.allow_left_over,
            ..Policy::default()
        };
        Self { module: None, spec, policy, savers: Vec::new() }
    }

    /// The unit's name in the store and in reports; by default the key's.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.spec.name = name.into();
        self
    }

    /// The templates to run, such as one of [`Cluster::modules`](crate::config::Cluster::modules).
    pub fn module(mut self, module: Arc<ModuleSource>) -> Self {
        self.module = Some(module);
        self
    }

    /// For the calls that are not handed any.
    pub fn variables(mut self, variables: Variables) -> Self {
        self.spec.variables = variables;
        self
    }

    /// The state to start from while the store has none for this unit.
    pub fn initial_state(mut self, state: State) -> Self {
        self.spec.initial_state = Some(state);
        self
    }

    /// Makes the unit a node, with what the store records of it and what its Kubernetes Node must carry.
    pub fn node(mut self, node: NodeRecord, template: NodeTemplate) -> Self {
        (self.spec.node, self.spec.template) = (Some(node), template);
        self
    }

    /// What the provider says of its resources, and its module that starts a machine.
    pub fn provider(mut self, rules: ProviderRules, start_module: Option<Arc<ModuleSource>>) -> Self {
        (self.spec.rules, self.spec.start_module) = (rules, start_module);
        self
    }

    pub(crate) fn reading(mut self, reading: Reading) -> Self {
        self.spec.reading = reading;
        self
    }

    /// Digests of all that the file and the templates say of the unit, and of its cloud config alone.
    pub(crate) fn definition(mut self, definition: String, cloud_config: Option<String>) -> Self {
        (self.spec.definition, self.spec.cloud_config) = (definition, cloud_config);
        self
    }

    /// Changes that the caller makes along with the unit's, and that are shown and approved with them.
    pub(crate) fn own_changes(mut self, changes: Vec<Change>) -> Self {
        self.spec.own_changes = changes;
        self
    }

    /// For a deletion with newer templates: those with which the unit was last in sync.
    pub(crate) fn stored_module(mut self, module: Option<Arc<ModuleSource>>, assumes_absent: bool) -> Self {
        (self.spec.stored_module, self.spec.assumes_absent) = (module, assumes_absent);
        self
    }

    /// Addresses to replace, once, even if nothing about them has changed.
    pub fn replace(mut self, addresses: Vec<String>) -> Self {
        self.spec.replace = addresses;
        self
    }

    /// Approves all but destructive changes, and agrees to use a left-over state.
    pub fn auto_approve(mut self, yes: bool) -> Self {
        self.policy.auto_approve = yes;
        self
    }

    /// Whether a no from the operator skips the unit. Otherwise it is an error.
    pub fn skip_on_deny(mut self, skip: bool) -> Self {
        self.policy.skip_on_deny = skip;
        self
    }

    /// No effect on destroy, whose every change is destructive.
    pub fn dismiss_destructive(self, dismiss: bool) -> Self {
        if dismiss { self.destructive(Destructive::Dismiss) } else { self }
    }

    /// No effect on destroy.
    pub fn destructive(mut self, destructive: Destructive) -> Self {
        if self.spec.phase.preset().dismissible {
            self.policy.destructive = destructive;
        }
        self
    }

    /// Whether to use, without asking, a state that the cluster's record doesn't account for.
    pub fn allow_left_over_state(mut self, allow: bool) -> Self {
        self.policy.allow_left_over = allow;
        self
    }

    /// No effect on the base, or on destroy.
    pub fn hooks(mut self, hooks: Hooks) -> Self {
        if self.spec.phase.preset().hooks && self.spec.step != Step::BaseInfrastructure {
            self.spec.hooks = hooks;
        }
        self
    }

    /// One more place that gets every state, beside the store.
    pub fn state_saver(mut self, saver: Arc<dyn StateSaver>) -> Self {
        self.savers.push(saver);
        self
    }

    pub(super) fn build_check(&self, context: &Arc<Context>) -> Result<Arc<CheckRunner>> {
        let module =
            self.module.clone().with_context(|| format!("the runner of {} was given no module", self.spec.name))?;
        let control = Control {
            unit: self.spec.name.clone(),
            stop: context.shutdown.token().child_token(),
            timeout: context.timeout,
            operator: context.operator.clone(),
        };
        let runner = Arc::new(CheckRunner::new(context.clone(), self.spec.clone(), module, control));
        context.shutdown.register(Arc::downgrade(&runner) as _);
        Ok(runner)
    }

    pub(super) fn build(
        self,
        ledger: &LockedLedger,
        context: &Arc<Context>,
        approvals: &Arc<Approvals>,
    ) -> Result<Runner> {
        let planner = self.build_check(context)?;
        let policy = Policy { can_ask: context.operator.is_present(), ..self.policy };
        let (ledger, approvals) = (ledger.clone(), approvals.clone());
        Ok(Runner { planner, ledger, policy, approvals, savers: self.savers, working: Default::default() })
    }
}
