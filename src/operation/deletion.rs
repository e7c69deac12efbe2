//! The templates and variables with which a unit is deleted.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde_json::Value;

use super::fleet::Command;
use super::unit::Unit;
use super::variables::{recorded_inputs, recorded_node};
use super::{Options, Session};
use crate::config::{NodeTemplate, Provider, Step};
use crate::engine::ModuleSource;
use crate::error::{Code, OrCode, fail};
use crate::runner::{Hooks, RunnerBuilder};
use crate::schedule::ProviderRules;
use crate::store::{ClusterRecord, TemplatesOrigin};

/// Today's, so that a guard or a repair in them counts; the stored ones only if there are no others, or on request.
pub(super) struct DeletionTemplates {
    provider: Option<Provider>,
    is_stored_asked_for: bool,
    roll_definition: String,
    /// Those that have been used.
    modules: Mutex<BTreeMap<Step, Option<Arc<ModuleSource>>>>,
}

impl DeletionTemplates {
    pub fn of(provider: Option<Provider>, options: &Options) -> Self {
        Self {
            provider,
            is_stored_asked_for: options.stored_templates,
            roll_definition: String::new(),
            modules: Mutex::default(),
        }
    }

    pub fn rolling_by(self, roll_definition: String) -> Self {
        Self { roll_definition, ..self }
    }

    pub async fn unit(&self, command: Command<'_>, record: &ClusterRecord, name: &str, hooks: &Hooks) -> Result<Unit> {
        let ledger = &command.session.ledger;
        let (stored, mut variables) = recorded_inputs(ledger, name).await?;
        let node = recorded_node(ledger, name);
        let today = self.module(
            &record.layout,
            node.as_ref().map_or(Step::BaseInfrastructure, |node| Step::of_group(&node.group)),
        )?;
        let (module, stored) = match today {
            Some(today) if today.id() != stored.id_with(None) => (today, Some(stored)),
            _ => (stored, None),
        };
        if let Some(provider) = self.provider.as_ref().filter(|_| stored.is_some()) {
            let mut all = Value::Object(variables);
            provider.add_defaults(&mut all);
            variables = serde_json::from_value(all)?;
        }
        let rules = self.provider.as_ref().map(ProviderRules::from).unwrap_or_default();
        let configure = |builder: RunnerBuilder| {
            let builder = builder
                .definition(module.id_with(None) + &self.roll_definition, None)
                .module(module)
                .stored_module(stored, command.options.assume_absent);
            builder.variables(variables).provider(rules, None).hooks(hooks.clone())
        };
        command.unit(record, name, node.map(|node| (node, NodeTemplate::default())), configure)
    }

    /// Says which templates delete, if anything is to be deleted.
    pub fn announce(&self) {
        match &self.provider {
            _ if self.modules.lock().expect("no holder panics").is_empty() => {}
            _ if self.is_stored_asked_for => tracing::info!("Deletions use the stored templates."),
            Some(provider) if provider.is_built_in => tracing::info!("Deletions use today's built-in templates."),
            Some(provider) => tracing::info!("Deletions use today's templates, {}.", provider.origin),
            None => tracing::info!(
                "Deletions use the stored templates, since the provider that the cluster was built with can't be found."
            ),
        }
    }

    fn module(&self, layout: &str, step: Step) -> Result<Option<Arc<ModuleSource>>> {
        let mut modules = self.modules.lock().expect("no holder panics");
        if let Some(known) = modules.get(&step) {
            return Ok(known.clone());
        }
        let today = self.provider.as_ref().filter(|_| !self.is_stored_asked_for).map(|one| one.module(layout, step));
        let module = today.transpose().context(UNREADABLE).or_code(Code::InvalidInput)?.map(Arc::new);
        modules.insert(step, module.clone());
        Ok(module)
    }
}

/// The provider for a destroy, whose file may lack `templates` or have a typo in it.
pub(super) fn todays_provider(
    session: &Session,
    record: &ClusterRecord,
    options: &Options,
) -> Result<Option<Provider>> {
    let Some(address) = &session.address else { return Ok(None) };
    let (found, named) = (address.provider(&record.provider), address.templates_name());
    Ok(match (found, &record.templates) {
        (found, _) if options.stored_templates => found.ok().flatten(),
        (Ok(None), Some(TemplatesOrigin::Folder(recorded))) if !named.is_empty() && named != *recorded => {
            fail!(
                InvalidInput,
                "{UNREADABLE}: the folder `{named}` in `templates` has no provider `{}`, which was in `{recorded}`",
                record.provider
            )
        }
        // A built-in provider only shares its name with the user's, and lacks its guards.
        (found, origin) => {
            let found = found.context(UNREADABLE).or_code(Code::InvalidInput)?;
            found.filter(|provider| !provider.is_built_in || *origin == Some(TemplatesOrigin::BuiltIn))
        }
    })
}

const UNREADABLE: &str =
    "can't delete with today's templates (--stored-templates takes those that the cluster was built with)";
