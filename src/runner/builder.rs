//! The fluent builder of runners.

use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::{Approvals, CheckRunner, Context, Control, Hooks, Key, Phase, Runner, StateSaver};
use crate::config::{NodeTemplate, Step};
use crate::engine::{ModuleSource, State, Variables};
use crate::schedule::{Destructive, Machine, Policy};
use crate::store::{LockedLedger, NodeRecord};

type VariablesFn = Arc<dyn Fn() -> Result<Variables> + Send + Sync>;

/// Comes from a [`Registry`](super::Registry), with its phase's preset. Only the module must be given.
pub struct RunnerBuilder {
    module: Option<Arc<ModuleSource>>,
    spec: Spec,
    policy: Policy,
    savers: Vec<Arc<dyn StateSaver>>,
}

/// What a runner plans.
#[derive(Clone)]
pub(super) struct Spec {
    pub name: String,
    pub phase: Phase,
    pub step: Step,
    pub variables: VariablesFn,
    pub initial_state: Option<State>,
    pub node: Option<NodeRecord>,
    pub template: NodeTemplate,
    pub harmless: Vec<String>,
    pub machine: Machine,
    pub replace: Vec<String>,
    pub hooks: Hooks,
}

impl RunnerBuilder {
    pub(super) fn new(key: &Key) -> Self {
        let preset = key.phase.preset();
        let spec = Spec {
            name: key.unit.clone(),
            phase: key.phase,
            step: key.step,
            variables: Arc::new(|| Ok(Variables::new())),
            initial_state: None,
            node: None,
            template: NodeTemplate::default(),
            harmless: Vec::new(),
            machine: Machine::default(),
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

    pub fn module(mut self, module: Arc<ModuleSource>) -> Self {
        self.module = Some(module);
        self
    }

    pub fn variables(self, variables: Variables) -> Self {
        self.variables_from(move || Ok(variables.clone()))
    }

    /// Variables that are worked out afresh for every plan.
    pub fn variables_from(mut self, variables: impl Fn() -> Result<Variables> + Send + Sync + 'static) -> Self {
        self.spec.variables = Arc::new(variables);
        self
    }

    /// The state to start from while the store has none for this unit.
    pub fn initial_state(mut self, state: State) -> Self {
        self.spec.initial_state = Some(state);
        self
    }

    pub fn node(mut self, node: NodeRecord, template: NodeTemplate) -> Self {
        (self.spec.node, self.spec.template) = (Some(node), template);
        self
    }

    /// The attributes whose change doesn't disturb a node.
    pub fn harmless(mut self, attributes: Vec<String>) -> Self {
        self.spec.harmless = attributes;
        self
    }

    /// The resources that make up the machine, as against those that outlive it.
    pub fn machine(mut self, machine: Machine) -> Self {
        self.spec.machine = machine;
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
        Ok(Runner::new(planner, ledger.clone(), policy, approvals.clone(), self.savers))
    }
}
