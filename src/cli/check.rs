use anyhow::Result;

use super::flags::{Deadline, Fetching, Listing, Removing, Selecting, Showing};
use super::global::App;
use super::ui::conclude;
use crate::operation::check;

/// Report drift and pending changes; writes nothing to the store, and takes no lock
#[derive(clap::Args)]
#[command(after_help = "\
Exits 0 if the cluster is in sync, and 2 if there are changes.

Examples:
  hullctl check
  hullctl check --diff
  hullctl check --only worker -o json
  hullctl check -o markdown > comment.md")]
pub struct Args {
    #[command(flatten)]
    selecting: Selecting,
    #[command(flatten)]
    removing: Removing,
    #[command(flatten)]
    showing: Showing,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    deadline: Deadline,
    #[command(flatten)]
    fetching: Fetching,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        let options = self.showing.on(app, self.removing.on(self.selecting.on(self.listing.options())), false);
        let report = async {
            let (cluster, session) = app.cluster().await?;
            Ok(check(&self.fetching.on(self.deadline.on(session)), &cluster, &options).await.report)
        };
        conclude(app, "check", &options, report.await)
    }
}
