//! The template of a machine's user data.

use anyhow::{Result, anyhow};
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde::Serialize;

#[derive(Clone, Debug)]
pub struct CloudConfig(String);

impl CloudConfig {
    /// Checks the syntax.
    pub fn new(source: String) -> Result<Self> {
        environment().template_from_str(&source).map_err(explain)?;
        Ok(Self(source))
    }

    pub fn source(&self) -> &str {
        &self.0
    }

    pub fn render(&self, context: &impl Serialize) -> Result<String> {
        let mut text = environment().render_str(&self.0, minijinja::value::Serde(context)).map_err(explain)?;
        // Jinja drops the last line's end.
        text.extend(self.0.ends_with('\n').then_some('\n'));
        Ok(text)
    }
}

fn environment<'a>() -> Environment<'a> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    // Debug information quotes values, the join token among them.
    environment.set_debug(false);
    environment
}

fn explain(error: minijinja::Error) -> anyhow::Error {
    let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
    anyhow!("line {} of the cloud config: {}{detail}", error.line().unwrap_or(1), error.kind())
}
