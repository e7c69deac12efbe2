use anyhow::Result;
use serde_json::json;

use super::global::App;
use super::ui::Text;
use crate::error::fail;

/// Remove the lock of a run that has died
#[derive(clap::Args)]
#[command(after_help = "\
A lock in a shared store expires by itself a minute after its run has died, and
one in a folder at once. A run that is alive after all stops when it notices,
and overwrites nothing.

Examples:
  hullctl status   # see who holds it
  hullctl unlock")]
pub struct Args {
    /// Don't ask on a terminal
    #[arg(short, long)]
    yes: bool,
    /// Also free the units that Pods were applying. Only for Pods that are gone for good, as with their cluster
    #[arg(long)]
    forget_pods: bool,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        let ledger = app.store_session().await?.ledger;
        let (store, prefix) = (ledger.store(), ledger.prefix());
        // A lock that can't be read names no holder, and removing it is this command's job.
        if !self.yes
            && app.terminal.can_ask()
            && let Ok(Some(holder)) = store.holder(prefix).await
            && !app.terminal.ask(format!("Remove the lock of {holder}?")).await
        {
            fail!(Declined, "the lock is left as it was");
        }
        let removed = store.break_lock(prefix).await?;
        if self.forget_pods {
            ledger.locked("unlock", Default::default(), app.shutdown()?.token(), ledger.forget_claims()).await?;
        }
        let text = || match &removed {
            Some(holder) => Text::of(format!("Removed the lock of {holder}.")),
            None => Text::of(format!("`{prefix}` in {} is not locked.", store.url())),
        };
        app.print(&json!({"removed": removed}), text).map(|()| 0)
    }
}
