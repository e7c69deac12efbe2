use anyhow::Result;

use super::flags::{Fetching, Locking};
use super::global::App;
use crate::operation::state::exec;

/// Run one engine command on a unit, locked and saved
#[derive(clap::Args)]
#[command(after_help = "\
It exits as the engine does. No approval rule and no hook applies to it.

Examples:
  hullctl exec demo-worker-0 -- import aws_instance.node i-0123456789abcdef0
  hullctl exec base-infrastructure -- state list")]
pub struct Args {
    /// A node, or base-infrastructure
    unit: String,
    /// The engine's arguments, after `--`
    #[arg(last = true, required = true)]
    args: Vec<String>,
    #[command(flatten)]
    locking: Locking,
    #[command(flatten)]
    fetching: Fetching,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        let text = app.text()?;
        let session = self.fetching.on(self.locking.on(app.session(&text.address()?).await?));
        let cluster =
            text.cluster().inspect_err(|error| tracing::warn!("Using the recorded templates, since: {error:#}")).ok();
        let status = exec(&session, cluster.as_ref(), &self.unit, &self.args).await?;
        Ok(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1))
    }
}
