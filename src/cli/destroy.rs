use anyhow::Result;

use super::flags::{Changing, Deleting, Showing};
use super::global::App;
use super::ui::conclude;
use crate::operation::destroy;

/// Delete all nodes, then the base
#[derive(clap::Args)]
#[command(after_help = "\
It goes by the store's record, and needs only `prefix` and `state` from the file.

Examples:
  hullctl destroy   # show what would be deleted, and ask for the prefix
  hullctl destroy --yes")]
pub struct Args {
    #[command(flatten)]
    changing: Changing,
    #[command(flatten)]
    deleting: Deleting,
    #[command(flatten)]
    showing: Showing,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        let options = self.showing.on(app, self.deleting.on(self.changing.options()), true);
        let report = async { Ok(destroy(&self.changing.on(app.store_session().await?), &options).await) };
        conclude(app, "destroy", &options, report.await)
    }
}
