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
        let found = store.holder(prefix).await;
        let question = match &found {
            Ok(holder) => holder.as_ref().map(|holder| format!("Remove the lock of {holder}?")),
            Err(error) => Some(format!("Remove the lock? Its holder is unknown: {}", error.root_cause())),
        };
        if let Some(question) = question.filter(|_| !self.yes && app.terminal.can_ask())
            && !app.terminal.ask(question).await
        {
            fail!(Declined, "the lock is left as it was");
        }
        let holder = store.break_lock(prefix).await?;
        let removed = holder.is_some() || found.is_err();
        if self.forget_pods {
            ledger
                .locked("unlock", Default::default(), app.shutdown()?.token(), async |ledger| {
                    ledger.forget_claims().await
                })
                .await?;
        }
        let text = || match &holder {
            Some(holder) => Text::of(format!("Removed the lock of {holder}.")),
            None if removed => Text::of("Removed a lock that could not be read."),
            None => Text::of(format!("`{prefix}` in {} is not locked.", store.url())),
        };
        app.print(&json!({"removed": removed, "holder": holder}), text).map(|()| 0)
    }
}
