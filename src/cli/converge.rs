use anyhow::Result;

use super::flags::{Approving, Changing, Removing, Selecting, Showing};
use super::global::App;
use super::ui::conclude;
use crate::operation::converge;

/// Make the cluster match the file
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hullctl converge         # show the changes, and ask
  hullctl converge --yes   # in CI: apply all but destructive changes
  hullctl converge --yes --approve plan-8c41d7e02b96f5a3c7d1e094   # only what `check` showed
  hullctl converge --replace demo-worker-1   # give it a new machine")]
pub struct Args {
    #[command(flatten)]
    changing: Changing,
    #[command(flatten)]
    approving: Approving,
    #[command(flatten)]
    selecting: Selecting,
    #[command(flatten)]
    removing: Removing,
    #[command(flatten)]
    showing: Showing,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        let options = self.removing.on(self.selecting.on(self.approving.on(self.changing.options())));
        let options = self.showing.on(app, options, true);
        let report = async {
            let (cluster, session) = app.cluster().await?;
            Ok(converge(&self.changing.on(session), &cluster, &options).await)
        };
        conclude(app, "converge", &options, report.await)
    }
}
