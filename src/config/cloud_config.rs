//! The template of a machine's user data.

use anyhow::{Result, anyhow};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};
use serde::Serialize;

/// One unit pays for an instruction or 64 bytes, so a template can make 64 MB in all. No cloud takes 1 MB of user data.
const FUEL: u64 = 1_000_000;

#[derive(Clone, Debug)]
pub struct CloudConfig(String);

impl CloudConfig {
    /// Checks the syntax, and that it doesn't run away whatever its values are.
    pub fn new(source: String) -> Result<Self> {
        let mut trial = environment();
        trial.set_undefined_behavior(UndefinedBehavior::Chainable);
        match trial.template_from_str(&source).map_err(explain)?.render(()) {
            Err(error) if error.kind() == ErrorKind::OutOfFuel => Err(explain(error)),
            // Any other error may be for lack of the values.
            _ => Ok(Self(source)),
        }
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
    environment.set_fuel(Some(FUEL));
    environment
}

fn explain(error: minijinja::Error) -> anyhow::Error {
    let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
    let what = match error.kind() {
        ErrorKind::OutOfFuel => {
            "it makes too much text or takes too many steps; check its loops and repetitions".into()
        }
        kind => format!("{kind}{detail}"),
    };
    anyhow!("line {} of the cloud config: {what}", error.line().unwrap_or(1))
}
