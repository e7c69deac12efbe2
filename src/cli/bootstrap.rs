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
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        let options =
            Options { rollback: self.rollback, ..self.selecting.on(self.approving.on(self.changing.options())) };
        let options = self.showing.on(app, options, true);
        let report = async {
            let (cluster, session) = app.cluster().await?;
            Ok(bootstrap(&self.changing.on(session), &cluster, &options).await)
        };
        conclude(app, "bootstrap", &options, report.await)
    }
}
