use anyhow::Result;

use super::flags::{Approving, Changing, Selecting, Showing};
use super::global::App;
use super::ui::conclude;
use crate::operation::{Options, bootstrap};

/// Create the cluster, or finish creating it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hullctl bootstrap -f examples/local.yaml
  hullctl bootstrap --yes --rollback")]
pub struct Args {
    #[command(flatten)]
    changing: Changing,
    #[command(flatten)]
    approving: Approving,
    #[command(flatten)]
    selecting: Selecting,
    #[command(flatten)]
    showing: Showing,
    /// If it fails, destroy what it has made. A cluster that was once complete is never rolled back
    #[arg(long)]
    rollback: bool,
    /// Only show what would be made, and exit 2; writes nothing
    #[arg(long, conflicts_with = "approve")]
    dry_run: bool,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        let options = Options {
            rollback: self.rollback,
            dry_run: self.dry_run,
            ..self.selecting.on(self.approving.on(self.changing.options()))
        };
        let options = self.showing.on(app, options, !self.dry_run);
        let report = async {
            let (cluster, session) = app.cluster().await?;
            Ok(bootstrap(&self.changing.on(session), &cluster, &options).await)
        };
        conclude(app, "bootstrap", &options, report.await)
    }
}
