use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::flags::Locking;
use super::global::App;
use super::ui::{Text, listed};
use crate::operation::etcd::{backup, restore};

/// Back up the cluster's etcd, or restore it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hullctl etcd backup monday.backup
  hullctl etcd restore monday.backup")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a verified snapshot and the cluster's keys to a file, encrypted as the store is
    #[command(after_help = "Examples:\n  hullctl etcd backup monday.backup")]
    Backup {
        /// Where to write it. A file that is there is replaced
        #[arg(value_name = "FILE")]
        path: PathBuf,
    },
    /// Put the cluster back to a backup. All that Kubernetes has stored since is undone
    #[command(after_help = "Examples:\n  hullctl etcd restore monday.backup")]
    Restore {
        /// A file from `hullctl etcd backup`
        #[arg(value_name = "FILE")]
        path: PathBuf,
        /// Don't ask
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        locking: Locking,
    },
}

impl Args {
    pub async fn run(self, app: &App) -> Result<u8> {
        match self.command {
            Command::Backup { path } => {
                let session = app.store_session().await?;
                backup(&session, &path).await?;
                let is_encrypted = !session.ledger.recipients().is_empty();
                let care =
                    if is_encrypted { "encrypted as the store is" } else { "with the cluster's keys in plain text" };
                let result = json!({"file": path.to_string_lossy(), "encrypted": is_encrypted});
                app.print(&result, || Text::of(format!("The backup is in {}, {care}.", path.display())))?;
            }
            Command::Restore { path, yes, locking } => {
                let (cluster, session) = app.cluster().await?;
                let masters = restore(&locking.on(session), &cluster, &path, yes).await?;
                app.terminal.close();
                let next = app.global.command_line("converge");
                let told =
                    format!("etcd is restored on {}. `{next}` brings back any node that is missing.", listed(&masters));
                app.print(&json!({"masters": masters}), || Text::of(told))?;
            }
        }
        Ok(0)
    }
}
